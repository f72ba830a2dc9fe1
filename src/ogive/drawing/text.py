"""Users' text and numbers, made safe and short enough for the page."""

import html
import math
import re

_UNPRINTABLE = re.compile("[\x00-\x08\x0b-\x1f\x7f\u202a-\u202e\u2066-\u2069\ud800-\udfff]")


def cut(value: object, most: int) -> str:
    """At most `most` characters. The end is kept, since long names often differ only there."""
    whole = str(value)
    return whole if len(whole) <= most else f"{whole[: most - 1 - most // 3]}…{whole[-(most // 3) :]}"


def text(value: object, most: int = 120) -> str:
    """For use between tags or inside quotes. Everything that a user wrote reaches the page through here."""
    return html.escape(_UNPRINTABLE.sub("\ufffd", cut(value, most)))


def number(value: float | None, digits: int = 4) -> str:
    if value is None or not math.isfinite(value):
        return "n/a"
    if 10 ** (digits - 1) <= abs(value) < 1e12:
        return f"{value:,.0f}"
    return f"{value:#.{digits}g}".rstrip(".") if value else "0"


def beside(value: float, largest: float) -> str:
    """With as many decimals as give `largest` four digits, so that a column of numbers lines up."""
    if not 1e-4 < largest < 1e9:
        return number(value, 2)
    return f"{value:z,.{max(0, 3 - math.floor(math.log10(largest)))}f}"
