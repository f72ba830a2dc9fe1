"""Predicts from an exported file with ONNX Runtime, and without torch. See docs/elsewhere.md.

What a model shares with it lives here too: the columns of a prediction, the graph's inputs and the format's versions.
"""

from ogive.runtime import onnx_file
from ogive.runtime.columns import QUANTILES, Columns, beside, distinct_levels, side_by_side
from ogive.runtime.formats import ARITHMETIC, FORMAT, migrated
from ogive.runtime.inputs import Inputs, groups_of, input_names
from ogive.runtime.serving import ExportedModel, load, refusal
from ogive.runtime.target import session_of

__all__ = ["ExportedModel", "load"]
