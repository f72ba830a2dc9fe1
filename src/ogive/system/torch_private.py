"""Every private name of torch that Ogive uses. tests/system/test_torch_private.py fails when one changes."""

from torch.utils import _pytree as pytree

__all__ = ["pytree"]
