"""Sizes past which a file is refused, so that time and memory stay in proportion to it."""

from ogive.core import OgiveError

MOST_COLUMNS = 100_000
MOST_FIELD_BYTES = 16 * 2**20
MOST_BYTES = 8 * 2**30
MOST_EXPANSION = 500
ANY_EXPANSION_BYTES = 256 * 2**20
ANY_SPARSITY_CELLS = 50_000_000
MOST_JSON_DEPTH = 32


def check_columns(name: str, count: int) -> None:
    if count > MOST_COLUMNS:
        raise OgiveError(f"{name} has {count:,} columns; the limit is {MOST_COLUMNS:,}. Put the series in rows.")


def check_cells(name: str, rows: int, columns: int, size: int) -> None:
    """Refuse a table that has far more cells than its `size` bytes could fill."""
    check_columns(name, columns)
    if rows * columns > max(ANY_SPARSITY_CELLS, 2 * size):
        raise OgiveError(
            f"{name} spans {rows:,} rows and {columns:,} columns, nearly all empty. Remove what lies outside the table."
        )


def check_size(name: str, size: int, stored: int) -> None:
    """Refuse `size` bytes of content that take `stored` bytes on disk."""
    if size > MOST_BYTES:
        raise OgiveError(f"{name} holds more than the limit of {MOST_BYTES // 2**30} GiB. Convert it to Parquet.")
    if size > max(ANY_EXPANSION_BYTES, MOST_EXPANSION * stored):
        raise OgiveError(f"{name} unpacks to over {MOST_EXPANSION} times its size. If that is right, unpack it first.")


def field_too_long(name: str) -> OgiveError:
    return OgiveError(
        f"{name} has a field longer than the limit of {MOST_FIELD_BYTES // 2**20} MiB. Look for an unclosed quote."
    )
