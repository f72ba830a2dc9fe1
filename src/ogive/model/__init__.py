"""The fitted model, its saved form and its export."""

from ogive.model import insight, store
from ogive.model.fitted import Fitted, beside
from ogive.model.insight import Trial
from ogive.model.model import Model, unpickled
