"""A source in any layout, as a long table with plain times."""

from collections.abc import Callable
from typing import Any

from ogive.encoding.series.by_rows import ByRows
from ogive.encoding.series.clock import Clock
from ogive.encoding.series.wide import Wide
from ogive.files import Table


def read(
    source: Any, layout: Wide | ByRows | None, opened: Callable[[Any], Table], clock_of: Callable[[Table], Clock | None]
) -> Table:
    """Reads a source with `opened`, lengthens it by its layout, and makes its times plain by its clock."""

    def timed(table: Table) -> Table:
        return clock.applied(table) if (clock := clock_of(table)) else table

    if isinstance(layout, Wide):  # its times are a column already, and those of the other layout are column names
        return layout.lengthen(source, lambda part: timed(opened(part)))
    return timed(layout.lengthen(source, opened) if layout else opened(source))
