import os
from pathlib import Path

import torch

os.environ.setdefault("OGIVE_CACHE", str(Path(__file__).parents[1] / ".ogive_cache"))
torch.set_num_threads(1)  # tests run side by side, on networks too small to gain from more
