"""Dates and times as people write them."""

import re

import polars as pl

from ogive.core import OgiveError
from ogive.files._numbers import hour_of_day

_MONTH_NAMES = [  # English, German, French, Spanish, Italian, Dutch and Portuguese
    "jan january januar jän janv janvier ene enero gen gennaio januari janeiro",
    "feb february februar févr février febrero febbraio februari fev fevereiro",
    "mar march mär mrz märz mars marzo mrt maart março",
    "apr april avr avril abr abril aprile",
    "may mai mayo mag maggio mei maio",
    "jun june juni juin junio giu giugno junho",
    "jul july juli juil juillet julio lug luglio julho",
    "aug august août ago agosto augustus",
    "sep sept september septembre septiembre set settembre setembro",
    "oct october okt oktober octobre octubre ott ottobre out outubro",
    "nov november novembre noviembre novembro",
    "dec december dez dezember déc décembre dic diciembre dicembre dezembro",
]
_MONTHS = {
    name: month for month, names in enumerate(_MONTH_NAMES, 1) for name in (*names.split(), f"{month}", f"{month:02}")
}
_PIECES = {
    "Y": r"(?P<year>[0-9]{4})",
    "y": r"(?P<year>[0-9]{4}|[0-9]{2})",
    "m": r"(?P<month>[0-9]{1,2})",
    "b": r"(?P<month>\p{L}{3,10})\.?",
    "d": r"(?P<day>[0-9]{1,2})(?:st|nd|rd|th)?",
    "weekday": r"(?:(?:mon|tue|wed|thu|fri|sat|sun)[a-z]*,? )?",
    "zone": r" ?(?P<zone>z|utc|gmt|(?:utc|gmt)?[-+][0-9]{2}(?::?[0-9]{2})?)?",
}
_PIECES["clock"] = (
    r"(?:(?:[t_]|,? +)(?P<hour>[0-9]{1,2})(?:[:.h](?P<minute>[0-5][0-9])(?:[:.](?P<second>[0-5][0-9])"
    r"(?:[.,](?P<fraction>[0-9]+))?)?)? ?(?:(?P<half>[ap])\.?m\.?)?" + _PIECES["zone"] + ")?"
)
_PARTS = ("year", "month", "day", "quarter", "week", "hour", "minute", "second", "fraction", "half", "zone")


def _form(template: str) -> str:
    return "(?i)^" + re.sub(r"<<(\w+)>>", lambda piece: _PIECES[piece[1]], template) + "$"


_PLAIN_FORMS = [
    _form(r"<<Y>>(?:[-/.年]|\. )<<m>>(?:[-/.月]|\. )<<d>>[日.]?<<clock>>"),
    _form(r"<<weekday>><<d>>\.?[-/ ]?<<b>>[-/ ,]*<<y>><<clock>>"),
    _form(r"<<weekday>><<b>>[-/ ]<<d>>[-/ ,]+<<y>><<clock>>"),
    _form(r"<<Y>>[-/ ]<<b>>(?:[-/ ]<<d>><<clock>>)?"),
    _form(r"<<Y>>(?:[-/m年]|-m)<<m>>月?"),
    _form(r"<<m>>[-/]<<Y>>"),
    _form(r"<<b>>[-/ ,]+<<Y>>"),
    _form(r"<<b>>-<<y>>"),
    _form(r"<<Y>>[-/ ]?q(?P<quarter>[1-4])"),
    _form(r"q(?P<quarter>[1-4])[-/ ]?<<Y>>"),
    _form(r"<<Y>>[- ]?w(?P<week>[0-9]{1,2})"),
    _form(
        r"(?P<year>(?:1[89]|2[01])[0-9]{2})(?P<month>[0-9]{2})(?:(?P<day>[0-9]{2})(?:[t _]?(?P<hour>[0-9]{2})"
        r"(?::?(?P<minute>[0-5][0-9])(?::?(?P<second>[0-5][0-9]))?)?<<zone>>)?)?"
    ),
]
_DOTTED = _form(r"<<d>>\. ?<<m>>\. ?<<Y>><<clock>>"), _form(r"(?P<day>[0-9]{2})\.(?P<month>[0-9]{2})\.<<y>><<clock>>")
# Dates whose order only the whole column can show. The keys are what a model remembers of it.
_ORDERS = {
    "day first": _form(r"<<weekday>><<d>>[-/]<<m>>[-/]<<y>><<clock>>"),
    "month first": _form(r"<<weekday>><<m>>[-/]<<d>>[-/]<<y>><<clock>>"),
    "year first": _form(r"(?P<year>[0-9]{2})-(?P<month>[0-9]{2})-(?P<day>[0-9]{2})<<clock>>"),
}
_ISO_FORMATS = {
    r"\d{4}-\d\d-\d\d": "%Y-%m-%d",
    r"\d{4}-\d\d-\d\d \d\d:\d\d:\d\d": "%Y-%m-%d %H:%M:%S",
    r"\d{4}-\d\d-\d\dT\d\d:\d\d:\d\d": "%Y-%m-%dT%H:%M:%S",
    r"\d{4}-\d\d-\d\d \d\d:\d\d:\d\d\.\d+": "%Y-%m-%d %H:%M:%S%.f",
    r"\d{4}-\d\d-\d\dT\d\d:\d\d:\d\d\.\d+": "%Y-%m-%dT%H:%M:%S%.f",
    r"\d{4}-\d\d-\d\dT\d\d:\d\d:\d\dZ": "%Y-%m-%dT%H:%M:%S%#z",
}
# An interval is read as its start.
_INTERVAL = r"^(?:(.{5,}\d)\s+(?:-|\u2013|to|bis)\s+\d.*\d(?: \([A-Z/]+\))?|(\d{4}-\d\d-\d\d[^/]*)/\d{4}-\d\d-\d\d.*)$"
MAYBE_TIME = r"[0-9][-/.年]\s?[0-9]|[0-9]{4}|\p{L}{3}\.?[-/ ]?[0-9]{2}"


def read_iso(cells: pl.Series, first: str) -> pl.Series | None:
    """The quick way, for a column that is all in the ISO 8601 form of its first value."""
    for pattern, form in _ISO_FORMATS.items():
        if re.fullmatch(pattern, first):
            times = read_format(cells, form)
            is_whole = times.null_count() == cells.null_count()
            return times if is_whole and (cells.str.find("-", literal=True) == 4).all() else None
    return None


def read_format(cells: pl.Series, form: str) -> pl.Series:
    """Read by a strftime format, or by `excel` for a spreadsheet's day numbers; null where it does not fit."""
    if form == "excel":
        days = cells.cast(pl.Float64, strict=False)
        days = days.set((~days.is_between(61, 2_958_465)).fill_null(False), None)
        times = (((days - 25_569) * 86_400).round().cast(pl.Int64) * 10**6).cast(pl.Datetime("us"))
        return times.dt.date() if (days == days.floor()).all() else times
    form = form.replace(".%f", "%.f")
    if "%q" in form:
        return _quarters(cells, form)
    if re.search("%[VUW]", form) and not re.search("%[uwaA]", form):  # a week is read as its first day
        form = form.replace("%Y", "%G") if "%V" in form else form.replace("%G", "%Y")
        cells, form = cells + (" 7" if "%U" in form else " 1"), form + " %u"
    if not re.search("%-?[dejFDsxc+uwaA]", form):
        has_month = re.search("%-?[mbBh]", form)
        cells, form = (cells + " 1", form + " %d") if has_month else (cells + " 1 1", form + " %m %d")
    if re.search("%-?[HI]", form) and "%M" not in form:
        cells, form = cells + " 00", form + " %M"
    try:
        if re.search("%-?[HIklTRsXc+]", form):
            times = cells.str.to_datetime(form, time_unit="us", strict=False)
        else:
            times = cells.str.to_date(form, strict=False)
    except (pl.exceptions.PolarsError, pl.exceptions.PanicException) as error:
        raise OgiveError(f"data.date_format is not a usable format: {str(error).splitlines()[0]}") from error
    return times.set((times.dt.year() < 100).fill_null(False), None) if "%Y" in form else times


def _quarters(cells: pl.Series, form: str) -> pl.Series:
    """strftime has no code for a quarter that can be read."""
    pieces = {"%q": "(?P<quarter>[1-4])", "%Y": _PIECES["Y"], "%y": "(?P<year>[0-9]{2})"}
    pattern = "".join(pieces.get(piece) or pl.escape_regex(piece) for piece in re.split("(%[qYy])", form))
    if pattern.count("<year>") != 1 or pattern.count("<quarter>") != 1:
        raise OgiveError(f"data.date_format={form} must have a year beside its quarter, as in %Y%q.")
    return _assemble(_with_parts(_no_parts(cells), cells, f"^{pattern}$"))


def read_months(names: pl.Series) -> pl.Series:
    return names.str.to_lowercase().str.strip_chars(".").replace_strict(_MONTHS, default=None, return_dtype=pl.Int64)


def _no_parts(cells: pl.Series) -> pl.DataFrame:
    return pl.DataFrame({part: pl.repeat(None, len(cells), dtype=pl.String, eager=True) for part in _PARTS})


def read_times(cells: pl.Series, order: str | None = None) -> dict[str, pl.Series]:
    """Read stripped cells, with null where one is no time.

    There is a reading for `order`, or else for each order that fits most cells. Where none matters, its key is "".
    """
    cells, parts = cells.str.replace(_INTERVAL, "${1}${2}"), _no_parts(cells)
    for form in _PLAIN_FORMS if order == "month first" else (*_PLAIN_FORMS, *_DOTTED):
        parts = _with_parts(parts, cells, form)
    forms = {order: _ORDERS[order]} if order else _ORDERS
    orders = {name: _with_parts(parts, cells, form) for name, form in forms.items()}
    readings = {order: _assemble(more) for order, more in orders.items() if more is not parts}
    if not readings:
        return {"": _assemble(parts)}
    most = max(times.count() for times in readings.values())
    return {order: times for order, times in readings.items() if times.count() == most}


def _with_parts(parts: pl.DataFrame, cells: pl.Series, form: str) -> pl.DataFrame:
    """Fill in the parts of the cells that have this form, and had no earlier one."""
    if not parts["year"].has_nulls():
        return parts
    fits = parts["year"].is_null() & cells.str.contains(form).fill_null(False)
    if not fits.any():
        return parts
    found = cells.str.extract_groups(form).struct.unnest()
    return parts.with_columns(column.zip_with(fits, parts[column.name]) for column in found)


def _assemble(parts: pl.DataFrame) -> pl.Series:
    def number(part: str, default: int | None = None) -> pl.Expr:
        value = pl.col(part).cast(pl.Int64)
        return value if default is None else value.fill_null(default)

    century = pl.when(pl.col("year").str.len_bytes() > 2).then(0).when(number("year") < 69).then(2000).otherwise(1900)
    year = number("year") + century
    month = pl.col("month").str.to_lowercase().replace_strict(_MONTHS, default=None, return_dtype=pl.Int64)
    month = pl.coalesce(month, number("quarter") * 3 - 2)
    date = pl.format("{}-{}-{}", year, month, number("day", 1)).str.to_date("%Y-%m-%d", strict=False)
    if parts["week"].count():
        date = pl.coalesce(date, pl.format("{}-{}-1", year, number("week")).str.to_date("%G-%V-%u", strict=False))
    if not parts["hour"].count():
        return parts.select(date).to_series()

    hour = pl.when(pl.col("hour").is_null()).then(0).otherwise(hour_of_day())
    seconds = hour * 3600 + number("minute", 0) * 60 + number("second", 0)
    zone = pl.col("zone").str.replace(":", "", literal=True).str.extract(r"([-+][0-9]+)").str.pad_end(5, "0")
    offset = zone.cast(pl.Int64).fill_null(0)
    offset = offset.sign() * (offset.abs() // 100 * 3600 + offset.abs() % 100 * 60)
    fraction = pl.col("fraction").str.pad_end(6, "0").str.head(6).cast(pl.Int64).fill_null(0)
    time = date.cast(pl.Datetime("us")) + pl.duration(seconds=seconds - offset, microseconds=fraction)
    time = pl.when(seconds <= 86_400).then(time)
    if parts["zone"].count():  # a time with no offset cannot be placed among those with one
        time = pl.when(pl.col("zone").is_not_null()).then(time).dt.replace_time_zone("UTC")
    return parts.select(time).to_series()


def format_for(example: str, order: str) -> str:
    """The strftime format that reads a date such as `example` in that order."""
    match = re.search(r"\d+([-/])\d+[-/](\d+)", example)
    mark, year = (match[1], "%Y" if len(match[2]) == 4 else "%y") if match else ("/", "%Y")
    parts = {"day first": ["%d", "%m", year], "month first": ["%m", "%d", year], "year first": ["%y", "%m", "%d"]}
    return mark.join(parts[order])


def order_of(form: str) -> str | None:
    """The order of day, month and year in a strftime format."""
    letters = "".join(re.findall(r"%-?([dmyY])", form)).lower()
    return {"dmy": "day first", "mdy": "month first", "ymd": "year first"}.get(letters)
