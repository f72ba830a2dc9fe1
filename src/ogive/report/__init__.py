"""Reports: facts are gathered, and become one self-contained page."""

from ogive.report.backtest import alert_names, backtest_page
from ogive.report.gather import write_report
from ogive.report.notebook import backtest_summary, model_summary
from ogive.report.targets import write_index
