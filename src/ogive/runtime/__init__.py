"""Predicts from an exported file with ONNX Runtime, and without torch. See docs/guides/serving.md.

What a model shares with it is here too: the prediction driver, distributions, joint paths and totals, a prediction's
columns and the format's versions.
"""

from ogive.runtime import driver, onnx_file
from ogive.runtime.arrays import gatherer, groups_of, input_names
from ogive.runtime.columns import Columns, beside, distinct_levels, side_by_side
from ogive.runtime.copula import Copula
from ogive.runtime.dependence import Dependence, NormalScores
from ogive.runtime.distribution import Distribution, Predicted
from ogive.runtime.formats import ARITHMETIC, CODECS, FORMAT, migrated
from ogive.runtime.onnx_backend import session_of
from ogive.runtime.query import Query
from ogive.runtime.serving import ExportedModel, column_names, load, predicted, query_of, refusal
from ogive.runtime.streaming import in_pieces
from ogive.runtime.totals import Totals

__all__ = ["ExportedModel", "load"]
