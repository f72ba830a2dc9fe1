"""Every private name of torch that Ogive uses. tests/system/test_torch_private.py fails when one changes."""

from torch.utils import _pytree as pytree

__all__ = ["pytree"]
import torch

foreach_lerp_, foreach_mul_ = torch._foreach_lerp_, torch._foreach_mul_


def is_view(t):
    return t._base is not None
