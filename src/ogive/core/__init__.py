"""Spec, Rows, Windows, the errors, and typed arguments."""

from ogive.core.batches import Batch, Rows, Windows
from ogive.core.errors import OgiveError, OgiveWarning, listing, suggestion
from ogive.core.records import from_json, to_json
from ogive.core.spec import Spec
