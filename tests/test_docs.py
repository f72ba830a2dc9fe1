"""The manual's examples run as they are typed, though for a few steps only. Its links and keys are whole."""

import re
import runpy
import shlex
from pathlib import Path

import pytest
import yaml

from ogive.cli import main
from ogive.training.plan import Plan

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]


def examples(page):
    """Python blocks, and the `ogive` commands of bash blocks, in order."""
    for language, block in re.findall(r"^```(python|bash)\n(.*?)^```", page.read_text("utf-8"), re.M | re.S):
        if language == "python":
            yield block
        else:
            commands = [shlex.split(line, comments=True) for line in block.replace("\\\n", " ").splitlines()]
            yield from (words[1:] for words in commands if words[:1] == ["ogive"])


@pytest.mark.filterwarnings("ignore", "error:the model is saved, but its report")
@pytest.mark.parametrize("page", [page for page in PAGES if any(examples(page))], ids=lambda page: page.name)
@pytest.mark.slow
def test_examples_run(page, tmp_path, monkeypatch):
    make = Plan.make

    def shortened(recipe, length, refit, epochs, steps):
        return make(recipe, length, refit, epochs, steps or 6)

    monkeypatch.setattr(Plan, "make", shortened)
    monkeypatch.chdir(tmp_path)
    Path("plugins").mkdir()
    runpy.run_path(str(ROOT / "examples" / "make_data.py"))
    names = {"__name__": "__main__"}  # a page's examples carry on from each other
    for example in examples(page):
        if isinstance(example, list):
            assert main(example) == 0, example
        elif example.startswith("# plugins/"):
            Path(example.split()[1]).write_text(example, encoding="utf-8")
        else:
            exec(compile(example, str(page), "exec"), names)


def test_the_preset_in_the_manual_composes(tmp_path, capsys):
    (preset,) = re.findall(r"```yaml\n(.*?)```", (ROOT / "docs" / "config.md").read_text("utf-8"), re.S)
    (tmp_path / "experiment").mkdir()
    (tmp_path / "experiment" / "houses.yaml").write_text(preset)
    assert main(["train", "--config-dir", str(tmp_path), "experiment=houses", "--cfg", "job"]) == 0
    config = yaml.safe_load(capsys.readouterr().out)
    assert (config["model"]["name"], config["data"]["target"]) == ("bernstein", "price")


@pytest.mark.parametrize("model", sorted(path.stem for path in (ROOT / "plugins").glob("*.py")))
def test_every_key_is_documented(model, capsys):
    assert main(["train", f"model={model}", "--cfg", "job"]) == 0
    config = yaml.safe_load(capsys.readouterr().out)
    keys = {*config, *(key for group in ("model", "head", "data", "optim", "trainer") for key in config[group])}
    code = " ".join(re.findall(r"`[^`\n]+`", (ROOT / "docs" / "config.md").read_text("utf-8")))
    assert keys <= set(re.findall(r"\w+", code))


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    for link in re.findall(r"\]\((?!https?:)([^)\s]+)\)", page.read_text("utf-8")):
        name, _, anchor = link.partition("#")
        target = page.parent / name if name else page
        assert target.exists(), link
        if anchor:
            headings = re.findall(r"^#+ (.*)", target.read_text("utf-8"), re.M)
            assert anchor in [re.sub(r"[^\w\- ]", "", text).lower().replace(" ", "-") for text in headings], link
