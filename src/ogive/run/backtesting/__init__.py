"""Backtests: one loop trains what a splitter asks for, and one result holds what the splitter then scores."""

from ogive.run.backtesting.by_folds import DEFAULT_FOLDS, ByFolds
from ogive.run.backtesting.in_service import InService
from ogive.run.backtesting.loop import Backtest, Splitter, backtest
from ogive.run.backtesting.on_schedule import OnSchedule, is_forecast
