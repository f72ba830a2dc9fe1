"""The base LightningModules, the two engines, the device guard and checkpoints."""
