"""Spec, Rows, Windows, the errors, and typed arguments."""

from ogive.core.batches import Batch, MarkedBatch, Rows, Windows
from ogive.core.errors import OgiveError, OgiveWarning, first_line, listing, suggestion
from ogive.core.records import from_json, to_json
from ogive.core.spec import ColumnSpec, Spec
