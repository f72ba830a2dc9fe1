"""Splits, samplers, tensors on the device, and the DataModules."""

from ogive.data import examples
from ogive.data.module import SeriesDataModule, TableDataModule, declared_by, own_data_hooks
from ogive.data.panel import PreparedSeries, TooShort
from ogive.data.prepared import Prepared, digest, source_of
from ogive.data.series.windows import ForecastSource, SequenceSource
from ogive.data.source import Sampler, Source, gather_to
from ogive.data.splits import RowSampler, SharedFolds
from ogive.data.table import PreparedTable
from ogive.data.tasks import (
    Fan,
    ForecastTask,
    LabellingTask,
    TableTask,
    Task,
    indicated_columns,
    series_task_of,
    task_of,
)
