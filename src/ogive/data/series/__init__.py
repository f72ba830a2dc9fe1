"""Where series are cut in time, which windows are drawn, and how they are gathered."""
