# Any other argument of lightning.Trainer can be set too, with no +.
accelerator: auto
fallback: true
devices: null
num_nodes: 1
precision: 32
max_epochs: null
max_steps: null
