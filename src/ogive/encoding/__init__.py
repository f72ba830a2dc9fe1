"""Frames to arrays: roles, encoders, calendars and the scaling of windows. It needs no torch."""

from ogive.encoding.classes import named_classes
from ogive.encoding.codec import Codec, Examples
from ogive.encoding.columns import USUAL, Category, Column, clock, looks_like_text, numbers, straight_span
from ogive.encoding.encoder import Arrays, Encoder, hiding_rates, resolve
from ogive.encoding.leaks import warn_of_leaks
from ogive.encoding.learned import Learned, times_of
from ogive.encoding.observing import Learner, infer, inherited, is_in_words, observe, spans_magnitudes
from ogive.encoding.options import DataOptions, Reading, timed_rows, weights
from ogive.encoding.outcome_rules import OutcomeName
from ogive.encoding.series import by_rows, calendars, covariates, layouts, origins, seasons, stages, static, wide
from ogive.encoding.series.breaks import Breaks
from ogive.encoding.series.clock import Clock
from ogive.encoding.series.codec import SeriesCodec
from ogive.encoding.series.events import Events
from ogive.encoding.series.examples import SeriesExamples
from ogive.encoding.series.filling import filled
from ogive.encoding.series.history import History, overlapping_windows
from ogive.encoding.series.options import SeriesOptions
from ogive.encoding.series.panel import Panel, name_series
from ogive.encoding.series.peers import Peers
from ogive.encoding.series.scaling import WindowScale
from ogive.encoding.series.stages import STAGES, anchor_of
from ogive.encoding.series.wording import described
from ogive.encoding.table import TableCodec, scored_rows
from ogive.encoding.target import Observed, TargetScale, Transform
