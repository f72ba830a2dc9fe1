"""Saving a model where a user asks, so that it never lies beside another model's scores."""

from contextlib import suppress
from pathlib import Path

from ogive.core import OgiveError
from ogive.model import store
from ogive.model.targets import Targets
from ogive.system import console, places


def save(model: Targets, folder: Path) -> None:
    """`load` reads scores from the folder that it is given, which is the model's own or the one above `model/`."""
    parents = [path.parent.resolve() for path in (folder.absolute(), folder.resolve()) if path.name == "model"]
    for owner in dict.fromkeys([folder.resolve(), *parents]):
        is_run = places.is_run(owner) or (owner / places.COMMAND).exists()
        has_our_scores = is_run or "train/seconds" in store.metrics(owner)
        if not has_our_scores or _holds(owner, model):
            continue
        if is_run:
            raise OgiveError(
                f"{folder} belongs to another run, whose config and scores would pass for this model's. "
                "Save it in a folder of its own."
            )
        try:
            (owner / "metrics.json").replace(owner / "metrics.old.json")
        except OSError as error:
            raise OgiveError(f"could not write in {owner}: {error.strerror}. Choose another place.") from error
        console.warn(f"{owner / 'metrics.json'} had another model's scores, and is now metrics.old.json.")
    store.save(model, folder)


def _holds(folder: Path, model: Targets) -> bool:
    with suppress(OgiveError):
        return store.pack(store.load(folder)) == store.pack(model)
    return False
