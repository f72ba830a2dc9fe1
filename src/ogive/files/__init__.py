"""Files and frames in, typed columns out; and predictions back to files."""

from ogive.files._frames import from_array, is_pandas, like
from ogive.files._options import Kind, ReadOptions
from ogive.files._read import read
from ogive.files._table import Table
from ogive.files._times import read_format, read_months
from ogive.files._write import check_writable, write, write_pieces

__all__ = [
    "Kind",
    "ReadOptions",
    "Table",
    "check_writable",
    "from_array",
    "is_pandas",
    "like",
    "read",
    "write",
    "write_pieces",
]
