"""A time zone for times that come with offsets from UTC alone."""

import polars as pl

# One for each set of rules in wide use. Which of several like ones is meant makes no difference.
_ZONES = """
America/New_York America/Chicago America/Denver America/Los_Angeles America/Anchorage America/Halifax America/St_Johns
America/Mexico_City America/Sao_Paulo America/Santiago America/Asuncion America/Havana Europe/London Europe/Berlin
Europe/Athens Europe/Moscow Europe/Istanbul Atlantic/Azores Africa/Cairo Africa/Casablanca Asia/Jerusalem Asia/Beirut
Asia/Kolkata Asia/Tehran Asia/Kabul Asia/Kathmandu Asia/Yangon Australia/Darwin Australia/Adelaide Australia/Sydney
Pacific/Auckland
"""
OFFSET = r"(?i):\d\d(?:[.,]\d+)? ?(?:[ap]m ?)?(?:utc|gmt)?([-+]\d\d(?::?\d\d)?)\s*$"


def zone_with(times: pl.Series, minutes: pl.Series) -> str:
    """The first that has those offsets at those `times`; failing that, UTC."""
    fixed = (
        [f"Etc/GMT{-minutes[0] // 60:+}"] if minutes[0] and minutes[0] % 60 == 0 and -720 <= minutes[0] <= 840 else []
    )
    for zone in ["UTC", *fixed, *_ZONES.split()]:
        local = times.dt.convert_time_zone(zone)
        if ((local.dt.base_utc_offset() + local.dt.dst_offset()).dt.total_minutes() == minutes).all():
            return zone
    return "UTC"


def as_written(times: pl.Series, cells: pl.Series) -> pl.Series:
    """`times` in UTC, moved to a zone in which they read as their `cells` do."""
    every = len(cells) // 5000 + 1
    offsets = (
        cells.gather_every(every)
        .str.extract(OFFSET)
        .str.replace(":", "", literal=True)
        .str.pad_end(5, "0")
        .cast(pl.Int64)
    )
    known = offsets.is_not_null() & times.gather_every(every).is_not_null()
    if not known.any():
        return times
    minutes = offsets.sign() * (offsets.abs() // 100 * 60 + offsets.abs() % 100)
    return times.dt.convert_time_zone(zone_with(times.gather_every(every).filter(known), minutes.filter(known)))
