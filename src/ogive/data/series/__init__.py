"""How series are read and cut in time, how their windows are gathered, and in which order."""
