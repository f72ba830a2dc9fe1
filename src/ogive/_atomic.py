"""Files that appear whole or not at all."""

import os
import shutil
import uuid
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from ogive._errors import OgiveError


@contextmanager
def replacing(path: Path) -> Iterator[Path]:
    """Yield a scratch path beside `path`, to be made a file or a folder, and move it into place on success."""
    scratch = path.with_name(f".{uuid.uuid4().hex[:8]}.{path.name[-100:]}")
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        yield scratch
        for file in [*scratch.iterdir()] if scratch.is_dir() else [scratch]:
            with file.open("rb+") as stream:
                os.fsync(stream.fileno())
        if scratch.is_dir() and path.is_dir():
            _swap_folders(scratch, path)
        else:
            scratch.replace(path)
    except OSError as error:
        cause = error.strerror or str(error)
        raise OgiveError(
            f"could not write {path}: {cause}. Earlier files are unchanged; free some space or choose another place."
        ) from error
    finally:
        with suppress(OSError):
            shutil.rmtree(scratch) if scratch.is_dir() else scratch.unlink()


def _swap_folders(new: Path, path: Path) -> None:
    """A folder cannot be renamed over another, so the old one steps aside and leaves under the scratch name."""
    aside = new.with_name(new.name + ".old")
    path.replace(aside)
    new.replace(path)
    aside.replace(new)


def write(path: Path, content: bytes | str) -> None:
    """Write a whole file. Text is UTF-8."""
    with replacing(path) as scratch:
        scratch.write_bytes(content.encode() if isinstance(content, str) else content)
