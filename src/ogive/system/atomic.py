"""Files that appear whole or not at all."""

import os
import uuid
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from ogive.core import OgiveError
from ogive.system.scratch import prefix


@contextmanager
def replacing(path: Path) -> Iterator[Path]:
    """Yield a scratch path beside `path`, and on success move the file written there into place."""
    scratch = path.with_name(f"{prefix(path.parent)}{uuid.uuid4().hex[:8]}.{path.name[-100:]}")
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        yield scratch
        with scratch.open("rb+") as stream:
            os.fsync(stream.fileno())
        scratch.replace(path)
    except OSError as error:
        cause = error.strerror or str(error)
        raise OgiveError(
            f"could not write {path}: {cause}. Earlier files are unchanged; free some space or choose another place."
        ) from error
    finally:
        with suppress(OSError):
            scratch.unlink()


def write(path: Path, content: bytes | str) -> None:
    """Write a whole file. Text is UTF-8."""
    with replacing(path) as scratch:
        scratch.write_bytes(content.encode() if isinstance(content, str) else content)
