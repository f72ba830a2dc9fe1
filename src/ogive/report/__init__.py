"""A run's report: plain facts in, one self-contained page out."""

from ogive.report.facts import EmbeddingMap, Facts, Fan, Importance, Outcomes
from ogive.report.page import page

__all__ = ["EmbeddingMap", "Facts", "Fan", "Importance", "Outcomes", "page"]
