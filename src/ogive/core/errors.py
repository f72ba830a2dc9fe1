"""The errors and warnings that users see, and the wording that they share."""

import difflib
from collections.abc import Iterable


class OgiveError(ValueError):
    """The user's input or config is at fault. The message names the cause and the fix."""


class OgiveWarning(UserWarning):
    """Something about the data or the run that the user should know, though the work goes on."""


def listing(items: Iterable[object], most: int = 8) -> str:
    """Join items for a message, cutting a long list."""
    names = [str(item) for item in items]
    rest = f" and {len(names) - most:,} more" if len(names) > most else ""
    return ", ".join(names[:most]) + rest


def suggestion(word: str, choices: Iterable[str]) -> str:
    """Write a sentence that offers the nearest choice, or lists the choices when none is near."""
    names = list(choices)
    near = difflib.get_close_matches(word, names, n=1)
    return f'Did you mean "{near[0]}"?' if near else f"Choose from: {listing(names, 12)}."


def first_line(error: BaseException) -> str:
    """Shorten a library's error, so that it fits in one of Ogive's messages."""
    return str(error).strip().partition("\n")[0][:300].rstrip(".") or type(error).__name__
