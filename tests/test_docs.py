"""The manual's examples run as they are typed, though for a few steps only. Its links and keys are whole."""

import doctest
import inspect
import re
import runpy
from pathlib import Path

import pytest
import yaml

import ogive
from ogive.cli import main
from ogive.cli.usage import COMMANDS
from ogive.training.plan import Plan

ROOT = Path(__file__).parents[1]
DOCS = ROOT / "docs"
CONFIG_PAGE, API_PAGE, COMMANDS_PAGE = (DOCS / "reference" / f"{name}.md" for name in ("config", "api", "commands"))
MANUAL = runpy.run_path(str(ROOT / "scripts" / "manual.py"))
PAGES, with_outputs = MANUAL["PAGES"], MANUAL["with_outputs"]
PAGES_WITH_EXAMPLES = [
    page
    for page in PAGES
    if MANUAL["EXAMPLE"].search(page.read_text("utf-8")) and page not in (API_PAGE, COMMANDS_PAGE)
]


def name_of(page):
    return page.relative_to(ROOT).as_posix()


def public():
    """Each public function and class, by the name that a user types."""
    names = {f"ogive.{name}": getattr(ogive, name) for name in [*ogive.__all__, "OgiveRegressor", "OgiveClassifier"]}
    for module in filter(inspect.ismodule, list(names.values())):
        names |= {f"{module.__name__}.{name}": getattr(module, name) for name in module.__all__}
    return {name: each for name, each in names.items() if callable(each)}


@pytest.fixture
def briefly(tmp_path, monkeypatch):
    """Works in an empty folder, where fits take only a few steps."""
    make = Plan.make

    def shortened(recipe, length, refit, epochs, steps):
        return make(recipe, length, refit, epochs, steps or 6)

    monkeypatch.setattr(Plan, "make", shortened)
    monkeypatch.setattr("ogive.ensemble.prior._FEWEST_EXAMPLES", 10**9)  # so that it is not fine-tuned
    monkeypatch.setattr("ogive.ensemble.stacking._most_examples", lambda data, most_outputs: 200)
    monkeypatch.setattr("ogive.model.updating._FEWEST_STEPS", 1)
    monkeypatch.chdir(tmp_path)


@pytest.mark.filterwarnings("ignore", "error:the model is saved, but its report")
@pytest.mark.parametrize("page", PAGES_WITH_EXAMPLES, ids=name_of)
@pytest.mark.slow
def test_examples_run_and_print_what_the_page_shows(page, briefly):
    """A brief fit gives other numbers, so only the count of each output's lines is compared."""
    printed, shown = (
        [block["output"].count("\n") for block in MANUAL["EXAMPLE"].finditer(text) if block["output"]]
        for text in (with_outputs(page), page.read_text("utf-8"))
    )
    assert printed == shown, "run scripts/manual.py"


@pytest.mark.filterwarnings("ignore")
@pytest.mark.slow
def test_the_docstrings_examples_give_what_they_show(briefly):
    names, runner = {}, doctest.DocTestRunner()
    with_outputs(API_PAGE, names)
    for name, each in public().items():
        for test in doctest.DocTestFinder().find(each, name, module=False, globs=names):
            runner.run(test)
    assert runner.tries > 20 and not runner.failures


@pytest.mark.parametrize("name", public())
def test_a_public_name_is_in_the_reference_and_explains_its_arguments(name):
    each = public()[name]
    assert re.search(rf"^::: \S*\.{each.__name__}$", API_PAGE.read_text("utf-8"), re.M)
    methods = [method for key, method in vars(each).items() if key[0] != "_" and inspect.isfunction(method)]
    assert each.__doc__ and all(inspect.getdoc(getattr(each, method.__name__)) for method in methods)
    for function in [each, *methods]:
        if (function is each and inspect.isfunction(each)) or "Args:" in (function.__doc__ or ""):
            arguments = set(inspect.signature(function).parameters) - {"self"}
            assert arguments <= set(re.findall(r"^ +(\w+): ", function.__doc__, re.M)), function


def test_the_page_of_commands_is_their_help(briefly):
    text = COMMANDS_PAGE.read_text("utf-8")
    assert with_outputs(COMMANDS_PAGE) == text, "run scripts/manual.py"
    assert re.findall(r"^## (.*)", text, re.M) == list(COMMANDS)


def test_the_preset_in_the_manual_composes(tmp_path, capsys):
    (preset,) = re.findall(r"```yaml\n(.*?)```", CONFIG_PAGE.read_text("utf-8"), re.S)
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
    code = " ".join(re.findall(r"`[^`\n]+`", CONFIG_PAGE.read_text("utf-8")))
    assert keys <= set(re.findall(r"\w+", code))


@pytest.mark.parametrize("page", PAGES, ids=name_of)
def test_links_lead_somewhere(page):
    for link in re.findall(r"\]\((?!https?:)([^)\s]+)\)", page.read_text("utf-8")):
        name, _, anchor = link.partition("#")
        target = page.parent / name if name else page
        assert target.exists(), link
        if anchor:
            headings = re.findall(r"^#+ (.*)", target.read_text("utf-8"), re.M)
            assert anchor in [re.sub(r"[^\w\- ]", "", text).lower().replace(" ", "-") for text in headings], link
