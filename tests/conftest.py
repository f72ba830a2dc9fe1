import torch

torch.set_num_threads(1)  # tests run side by side, on networks too small to gain from more
