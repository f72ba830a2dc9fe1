"""SVG charts, users' text made safe for them, and the style sheet. Reports and plots share these."""

from ogive.drawing.chart import CHARACTER, WIDTH, Chart, span
from ogive.drawing.plot import STYLE, Plot
from ogive.drawing.text import beside, cut, number, text
from ogive.drawing.timeline import FAN_LEVELS, mark, timeline
