name: adam
weight_decay: 0.0
