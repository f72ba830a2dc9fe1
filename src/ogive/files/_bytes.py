"""From the bytes on disk to clean UTF-8: compression, encodings and line ends."""

import codecs
import io
import re
import zipfile
from pathlib import PurePosixPath
from typing import IO

import charset_normalizer
from xopen import xopen

from ogive.core import OgiveError, listing
from ogive.files._limits import check_size
from ogive.files._raw import reading
from ogive.system import console

ZIP = b"PK\x03\x04"
_BLOCK = 2**24
_SAMPLE = 2**16
_ENCODINGS = ["utf_8", "utf_16", "utf_32", "cp1252"]


def unpack(name: str, content: bytes) -> bytes:
    """Undo compression, told by the first bytes. A workbook is a zip archive too, and stays as it is."""
    with reading(name, "a compressed file"):
        packed = io.BytesIO(content)
        stream = _open_zip(name, packed) if content.startswith(ZIP) else xopen(packed, "rb", threads=0)
        if stream is packed:
            return content
        unpacked = io.BytesIO()
        with stream:
            while block := stream.read(_BLOCK):
                unpacked.write(block)
                check_size(name, unpacked.tell(), len(content))
        return unpacked.getvalue()


def _open_zip(name: str, stream: IO[bytes]) -> IO[bytes]:
    archive = zipfile.ZipFile(stream)
    members = [member.filename for member in archive.infolist() if not member.is_dir()]
    if "content.xml" in members or any(member.startswith("xl/") for member in members):
        return stream
    members = [member for member in members if not PurePosixPath(member).name.startswith(".")]
    tables = [member for member in members if not re.search(r"(?i)read.?me|licen[cs]e|metadat", member)] or members
    if len(tables) != 1:
        raise OgiveError(f"{name} holds {len(tables):,} files ({listing(tables, 4)}). Unpack it and name one.")
    return archive.open(tables[0])


def to_utf8(name: str, content: bytes, encoding: str | None) -> bytes:
    """Text as UTF-8 with no byte-order mark or NULs, and with lines that end in a line feed."""
    content, found = _recode(name, content, encoding)
    sample = content[:_SAMPLE]
    if len(re.findall(rb"[\x01-\x08\x0e-\x19]", sample)) > max(2, len(sample) // 25) or sample.startswith(b"%PDF"):
        raise _not_text(name)
    if found == "cp1252":
        console.warn(f"{name} was read as Windows-1252. If that is wrong, name another, as in data.encoding=cp1251.")
    if b"\0" in content:
        console.warn(f"{name} holds NUL characters, which are left out. If it is UTF-16, name it with data.encoding.")
        content = content.replace(b"\0", b"")
    content = content.removeprefix(codecs.BOM_UTF8).removesuffix(b"\x1a")
    if b"\r" in content:
        content = content.replace(b"\r\r\n", b"\n").replace(b"\r\n", b"\n").replace(b"\r", b"\n")
    return content


def _recode(name: str, content: bytes, encoding: str | None) -> tuple[bytes, str | None]:
    """The content in UTF-8, and the encoding that was found if none was named."""
    if not encoding:
        # With no sample to score, the first encoding that fits wins. Scores suit prose, and garble UTF-8 such as "°C".
        match = charset_normalizer.from_bytes(
            content, steps=1, chunk_size=0, cp_isolation=_ENCODINGS, preemptive_behaviour=False
        ).best()
        if match is None:
            raise _not_text(name)
        return content if match.encoding == "utf_8" else str(match).encode(), match.encoding
    try:
        return content.decode(encoding).encode(), None
    except LookupError:
        raise OgiveError(f"data.encoding={encoding} is not a known encoding. Try utf-8, cp1252 or utf-16.") from None
    except ValueError as error:
        raise OgiveError(f"{name} is not valid {encoding} ({error}). Name its encoding with data.encoding.") from None


def _not_text(name: str) -> OgiveError:
    return OgiveError(
        f"{name} is not a table that Ogive reads. Save it as CSV, xlsx, Parquet, Arrow or JSON lines. "
        "If it is text, name its encoding, as in data.encoding=shift_jis or data.encoding=utf-16-le."
    )
