"""SVG charts, users' text made safe for them, and the style sheet. Reports and plots share these."""

from pathlib import Path

STYLE = Path(__file__).with_name("style.css")
