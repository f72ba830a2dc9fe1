"""Lets an object tell which arguments it was built with, so that it can be saved by name and built again."""

import functools
import inspect
from typing import Any

from ogive.core.arguments import parameters

_KEY = "_ogive_arguments"


def remember_arguments(cls: type) -> None:
    """Make the constructor that `cls` uses note its arguments on each instance."""
    owner: Any = next(base for base in cls.__mro__ if "__init__" in vars(base))
    build = owner.__init__
    takes_only_self = len(parameters(build)) < 2
    if hasattr(build, _KEY) or takes_only_self:
        return

    @functools.wraps(build)
    def noting(self: Any, /, *args: Any, **kwargs: Any) -> None:
        build(self, *args, **kwargs)
        if type(self).__init__ is noting:  # and not a subclass's, which has called this one
            vars(self)[_KEY] = args, kwargs

    setattr(noting, _KEY, True)
    owner.__init__ = noting


def arguments_of(instance: Any) -> dict[str, Any]:
    """Give by name the arguments that an object was built with, or none if its class did not remember them."""
    args, kwargs = vars(instance).get(_KEY, ((), {}))
    return dict(zip(inspect.signature(type(instance)).parameters, args, strict=False)) | kwargs
