"""Predicts from an exported file with ONNX Runtime, and without torch. See docs/elsewhere.md.

What a model shares with it is here too: the prediction driver, a prediction's columns and the format's versions.
"""

from ogive.runtime import driver, onnx_file
from ogive.runtime.arrays import gatherer, groups_of, input_names
from ogive.runtime.columns import Columns, beside, distinct_levels, side_by_side
from ogive.runtime.formats import ARITHMETIC, CODECS, FORMAT, migrated
from ogive.runtime.onnx_backend import session_of
from ogive.runtime.serving import ExportedModel, examples_to_predict, load, refusal

__all__ = ["ExportedModel", "load"]
