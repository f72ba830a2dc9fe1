"""The fitted model, what can be asked of it, its saved form and its export."""

from ogive.model import insight, store
from ogive.model.explaining import explained
from ogive.model.fitted import Fitted
from ogive.model.from_folds import ScoredFold, pooled, score_fold
from ogive.model.from_origins import ScoredForecasts, Service, score_from_origins
from ogive.model.insight import Trial
from ogive.model.model import Model, targets_of, unpickled
from ogive.model.plotting import FAN_KEY, plot
from ogive.model.query import Query
from ogive.model.scored_rows import ForecastTimes, ScoredRows
from ogive.model.summary import QUANTILES, Summary, beside, by_target, side_by_side, stacked
from ogive.model.targets import Targets
from ogive.model.totals import Totals
