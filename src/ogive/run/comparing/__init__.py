"""Comparing finished runs from their folders alone, without torch."""

from ogive.run.comparing.estimates import Estimate, difference, log_ratio, mean_of, mean_score
from ogive.run.comparing.runs import ComparedRun, grouped, is_copy, same_data_set, same_validation_rows
