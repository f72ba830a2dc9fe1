"""The base LightningModules and the registry."""
