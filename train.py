"""Train a model, as in `python train.py model=embed_mlp trainer=gpu`. The same as `ogive train`."""

import sys

from ogive.cli import main

if __name__ == "__main__":
    sys.exit(main(["train", *sys.argv[1:]]))
