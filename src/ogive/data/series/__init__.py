"""How series are read and cut in time, and how their windows are gathered."""
