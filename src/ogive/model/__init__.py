"""The fitted model, what can be asked of it, its saved form and its export."""

from ogive.model import insight, saving, store
from ogive.model.alerts import alerts_of
from ogive.model.effects import effect_at, effects
from ogive.model.explaining import explained
from ogive.model.export import export
from ogive.model.fitted import Fitted
from ogive.model.from_origins import Service, score_from_origins
from ogive.model.insight import Trial
from ogive.model.model import unpickled
from ogive.model.plotting import FAN_KEY, plot
from ogive.model.scored_rows import ScoredRows, outcome_rows, scored, table_groups
from ogive.model.targets import Targets, by_target, stacked
from ogive.model.updating import new_rows, updated
