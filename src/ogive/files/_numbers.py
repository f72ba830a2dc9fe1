"""Numbers as people write them: either decimal mark, thousands, signs, units and times of day."""

from dataclasses import dataclass

import polars as pl

_GROUP = r"[ '\u2019]"
_EXPONENT = r"(?:[eE][-+]?[0-9]+)?"
_CURRENCY = r"(?:[A-Z]{0,2}\p{Sc}|(?:USD|EUR|GBP|CHF) )"
_UNIT = r"(?: ?(?:%|\p{Sc}|°[CF]?|[kcm]m[23]?|m[23]|[km]g|[kM]Wh?)| [\p{L}°](?:[\p{L}/.]|m[23]){0,7})"
_CLOCK = (
    r"(?i)^(?P<hour>[0-9]{1,3})(?::(?P<minute>[0-5][0-9])(?::(?P<second>[0-5][0-9](?:\.[0-9]+)?))?"
    r"|\.(?P<dot_minute>[0-5][0-9])\.(?P<dot_second>[0-5][0-9])) ?(?:(?P<half>[ap])\.?m\.?)?$"
)
_WORDS = {"true": "1", "false": "0", "inf": "inf", "+inf": "inf", "-inf": "-inf", "infinity": "inf"}
_WORDS |= {"-infinity": "-inf", "∞": "inf", "-∞": "-inf"}


@dataclass(frozen=True)
class Readings:
    """Cells read under each decimal mark; null where a cell is no number under it."""

    by_mark: dict[str, pl.Series]
    units: pl.Series

    def count(self) -> int:
        return max(numbers.count() for numbers in self.by_mark.values())

    def disagreements(self) -> pl.Series:
        return (self.by_mark["."] != self.by_mark[","]).arg_true()

    def evident_mark(self) -> str | None:
        """The mark under which more cells are numbers."""
        lead = self.by_mark["."].count() - self.by_mark[","].count()
        return "." if lead > 0 else "," if lead < 0 else None


def read_numbers(cells: pl.Series) -> Readings:
    """Read stripped cells under both decimal marks."""
    cell = pl.col("cell")
    frame = cells.alias("cell").to_frame()
    units = pl.repeat("", len(cells), dtype=pl.String, eager=True)
    if cells.str.contains(r"[^0-9.,\-]|.-").any():
        frame = frame.select(cell.str.normalize("NFKC").str.replace_all(r"[\u2212\u2013]", "-"))
        frame = frame.select(cell.str.replace(r"^\((.+)\)$", "-$1").str.replace(r"^([0-9.,]+)-$", "-$1"))
        before, after = rf"^([-+]?)({_CURRENCY}) ?", rf"([0-9])({_UNIT})$"
        unit = pl.concat_str(cell.str.extract(before, 2), cell.str.extract(after, 2), ignore_nulls=True)
        units = frame.select(unit.str.strip_chars()).to_series()
        frame = frame.select(cell.str.replace(before, "$1").str.replace(after, "$1"))
        frame = frame.with_columns(word=cell.str.to_lowercase().replace_strict(_WORDS, default=None).cast(pl.Float64))
    else:
        frame = frame.with_columns(word=pl.lit(None, pl.Float64))
    both = frame.select(point=_under(".", ","), comma=_under(",", "."))
    return Readings({".": both["point"], ",": both["comma"]}, units)


def _under(mark: str, other: str) -> pl.Expr:
    thousands = rf"[1-9][0-9]{{0,2}}(?:(?:[{other}][0-9]{{3}})+|(?:{_GROUP}[0-9]{{3}})+)"
    if other == ",":
        thousands += r"|[1-9][0-9]?(?:,[0-9]{2})+,[0-9]{3}"  # lakhs and crores
    pattern = rf"^[-+]?(?:(?:[0-9]+|{thousands})(?:[{mark}][0-9]*)?|[{mark}][0-9]+){_EXPONENT}$"
    cell = pl.col("cell")
    plain = cell.str.replace_many([other, " ", "'", "\u2019", mark], ["", "", "", "", "."])
    return pl.when(cell.str.contains(pattern)).then(plain.cast(pl.Float64, strict=False)).otherwise("word")


def read_hours(cells: pl.Series) -> pl.Series:
    """Times of day, such as 18:30, 18.30.00 or 6:30 PM, as hours; null for anything else."""
    parts = cells.str.extract_groups(_CLOCK).struct.unnest()
    minute, second = (pl.coalesce(part, f"dot_{part}", pl.lit("0")).cast(pl.Float64) for part in ("minute", "second"))
    return parts.select(hour_of_day() + minute / 60 + second / 3600).to_series()


def hour_of_day() -> pl.Expr:
    """The hour from text columns `hour` and `half`, which holds the "a" or "p" of a 12-hour clock."""
    hour, half = pl.col("hour").cast(pl.Int64), pl.col("half").str.to_lowercase()
    return pl.when(half.is_null()).then(hour).when(hour <= 12).then(hour % 12 + 12 * (half == "p").cast(pl.Int64))
