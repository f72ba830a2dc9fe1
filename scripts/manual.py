"""Runs the manual's examples, and writes what they print and draw into its pages.

python scripts/manual.py [PAGE ...]

An example's output goes into the text block that follows it, if that is marked `<!-- output -->`. A picture that the
examples save, and that their page shows, goes into docs/images. By default, every page with such a block is run.
"""

import argparse
import contextlib
import io
import re
import runpy
import shlex
import shutil
import tempfile
from pathlib import Path
from typing import Any

from ogive.cli import main as run_command

ROOT = Path(__file__).resolve().parents[1]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").rglob("*.md"))]
MARK = "<!-- output -->"
EXAMPLE = re.compile(
    rf"(?P<example>^```(?P<language>python|bash)\n(?P<code>.*?)^```\n)(?P<output>\n{MARK}\n```text\n.*?^```\n)?",
    re.MULTILINE | re.DOTALL,
)


def commands(code: str) -> list[list[str]]:
    """Give the arguments of each `ogive` command in a block of bash."""
    lines = [shlex.split(line, comments=True) for line in code.replace("\\\n", " ").splitlines()]
    return [words[1:] for words in lines if words[:1] == ["ogive"]]


def with_outputs(page: Path, names: dict[str, Any] | None = None) -> str:
    """Run a page's examples in the present folder, and give its text with their output. They share the `names`."""
    Path("plugins").mkdir()
    runpy.run_path(str(ROOT / "examples" / "make_data.py"))
    names = {} if names is None else names
    names["__name__"] = "__main__"

    def run(block: re.Match[str]) -> str:
        with contextlib.redirect_stdout(io.StringIO()) as printed:
            if block["language"] == "bash":
                for arguments in commands(block["code"]):
                    if run_command(arguments):
                        raise RuntimeError(f"{page.name}: ogive {shlex.join(arguments)} failed")
            elif block["code"].startswith("# plugins/"):
                Path(block["code"].split()[1]).write_text(block["code"], encoding="utf-8")
            else:
                exec(compile(block["code"], str(page), "exec"), names)
        output = f"\n{MARK}\n```text\n{printed.getvalue().strip()}\n```\n" if block["output"] else ""
        return block["example"] + output

    return EXAMPLE.sub(run, page.read_text("utf-8"))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("pages", type=Path, nargs="*", help="Markdown files of the manual")
    chosen = [page.resolve() for page in parser.parse_args().pages]
    for page in chosen or [page for page in PAGES if MARK in page.read_text("utf-8")]:
        with tempfile.TemporaryDirectory() as folder, contextlib.chdir(folder):
            text = with_outputs(page)
            for name in re.findall(r"\]\([./]*images/([^)]+)\)", text):
                if Path(name).exists():
                    shutil.copy(name, ROOT / "docs" / "images")
        page.write_text(text, encoding="utf-8")
        print(page.relative_to(ROOT), flush=True)


if __name__ == "__main__":
    main()
