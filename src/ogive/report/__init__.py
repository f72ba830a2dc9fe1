"""A run's report: facts are gathered, and become one self-contained page."""

from ogive.report.gather import write_report
