"""Some charts as one picture, which shows in a notebook and saves to a file."""

import math
import os
import re
from collections.abc import Sequence
from pathlib import Path

from ogive.core import OgiveError
from ogive.drawing.chart import HEIGHT, Chart
from ogive.drawing.text import text
from ogive.system import atomic, places

STYLE = Path(__file__).with_name("style.css")
_LINE = 17


class Plot:
    """A picture, as `Model.plot` returns it. It shows in a notebook, and `save` writes it to a file."""

    def __init__(self, charts: Sequence[tuple[str, Chart]], notes: Sequence[str]) -> None:
        across = 1 if len(charts) == 1 else 2
        width, top, below = charts[0][1].width + 24, 12 + _LINE * len(notes), HEIGHT + 30
        size = f'width="{max(across * width, 620)}" height="{top + below * math.ceil(len(charts) / across)}"'
        parts = [f'<text x="12" y="{_LINE * line}">{text(note, 300)}</text>' for line, note in enumerate(notes, 1)]
        for place, (title, chart) in enumerate(charts):
            parts.append(
                f'<g transform="translate({12 + place % across * width} {top + 22 + place // across * below})">'
                f'<text class="name" y="-6" font-weight="600">{text(title, 60)}</text>{chart.marks()}</g>'
            )
        self._svg = (
            f'<svg xmlns="http://www.w3.org/2000/svg" class="ogive" {size} role="img" font-family="sans-serif">'
            f'<style>{_style()}</style><rect width="100%" height="100%" fill="#fff"/>{"".join(parts)}</svg>'
        )

    def _repr_svg_(self) -> str:
        return self._svg

    def __repr__(self) -> str:
        return "<ogive plot: it shows in a notebook, and .save('plot.svg') writes it>"

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write the picture.

        Args:
            path: the file, whose name ends in `.svg` or `.html`.
        """
        is_page = self.checked(path := places.named(path)) == ".html"
        atomic.write(path, '<!doctype html><meta charset="utf-8"><title>Ogive plot</title>\n' * is_page + self._svg)

    @staticmethod
    def checked(path: Path) -> str:
        """Give the ending of a file for a plot, or raise an error if it is not one that can be written."""
        if (suffix := path.suffix.lower()) not in (".svg", ".html"):
            raise OgiveError(f"a plot is saved as .svg or .html, which {path.name} is not. Change its ending.")
        return suffix


def _style() -> str:
    """The reports' rules for marks, with their light colours written out, since few programs read CSS variables."""
    sheet = STYLE.read_text(encoding="utf-8")
    colours = dict(reversed(re.findall(r"--(\w+): (#\w+)", sheet)))
    rules = "".join(re.findall(r"^svg [^{].*", sheet, re.MULTILINE)).replace("svg ", ".ogive ")
    return re.sub(r"var\(--(\w+)\)", lambda variable: colours[variable[1]], rules)
