"""The three tasks: predict a table's rows, forecast series, or label every step of series."""

from ogive.core import Spec
from ogive.data.tasks.base import Fan, Task, indicated_columns
from ogive.data.tasks.forecast import ForecastTask
from ogive.data.tasks.labelling import LabellingTask
from ogive.data.tasks.series import SeriesTask
from ogive.data.tasks.table import TableTask


def task_of(spec: Spec) -> Task:
    """Pick the task that data of this shape poses."""
    return series_task_of(spec) if spec.lookback else TableTask(spec)


def series_task_of(spec: Spec) -> SeriesTask:
    """Pick the task for data that is known to be series, even before its lookback has been chosen."""
    return ForecastTask(spec) if spec.horizon else LabellingTask(spec)
