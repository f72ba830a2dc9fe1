"""From a command line to checked, typed settings. Hydra is known here and in the commands, and nowhere below."""
