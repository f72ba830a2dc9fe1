"""From the bytes on disk to clean UTF-8: compression, encodings and line ends."""

import codecs
import io
import re
import zipfile
from pathlib import PurePosixPath
from typing import IO

from xopen import xopen

from ogive.core.errors import OgiveError, listing
from ogive.files._limits import check_size
from ogive.files._source import reading
from ogive.system import console

ZIP = b"PK\x03\x04"
_BLOCK = 2**24
_SAMPLE = 2**16
_MARKS = [
    (codecs.BOM_UTF32_LE, "utf-32"),
    (codecs.BOM_UTF32_BE, "utf-32"),
    (codecs.BOM_UTF16_LE, "utf-16"),
    (codecs.BOM_UTF16_BE, "utf-16"),
]
# Western text has lone accented letters. Runs of them, or Windows-1252's gaps, point to another encoding.
_NOT_WESTERN = re.compile(rb"[\x80-\xff]{3}|[\x81\x8d\x8f\x90\x9d]|[\xc2\xc3][\x80-\xbf]|[a-z][\xb3\xb9\xbf][a-z]")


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
    if encoding := encoding or _wide_encoding(content):
        content = _recode(name, content, encoding)
    sample = content[:_SAMPLE]
    if len(re.findall(rb"[\x01-\x08\x0e-\x19]", sample)) > max(2, len(sample) // 25) or sample.startswith(b"%PDF"):
        raise OgiveError(f"{name} is not a table that Ogive reads. Save it as CSV, xlsx, Parquet, Arrow or JSON lines.")
    if not _is_utf8(content):
        if _NOT_WESTERN.search(content):
            console.warn(
                f"{name} is not UTF-8 and was read as Windows-1252, which looks wrong for it. "
                "Name its encoding, as in data.encoding=cp1251 or data.encoding=shift_jis."
            )
        content = content.removeprefix(codecs.BOM_UTF8).decode("cp1252", "replace").encode()
    content = content.removeprefix(codecs.BOM_UTF8).removesuffix(b"\x1a")
    if b"\0" in content:
        content = content.replace(b"\0", b"")
    if b"\r" in content:
        content = content.replace(b"\r\r\n", b"\n").replace(b"\r\n", b"\n").replace(b"\r", b"\n")
    return content


def _wide_encoding(content: bytes) -> str | None:
    """UTF-16 or UTF-32, by the byte-order mark or by a NUL in every other byte."""
    for mark, encoding in _MARKS:
        if content.startswith(mark):
            return encoding
    even, odd = content[0:400:2], content[1:400:2]
    for high, low, encoding in ((odd, even, "utf-16-le"), (even, odd, "utf-16-be")):
        if high.count(0) > len(high) / 2 and low.count(0) < len(low) / 10:
            return encoding
    return None


def _recode(name: str, content: bytes, encoding: str) -> bytes:
    try:
        return content.decode(encoding).encode()
    except LookupError:
        raise OgiveError(f"data.encoding={encoding} is not a known encoding. Try utf-8, cp1252 or utf-16.") from None
    except ValueError as error:
        raise OgiveError(f"{name} is not valid {encoding} ({error}). Name its encoding with data.encoding.") from None


def _is_utf8(content: bytes) -> bool:
    if content.isascii():
        return True
    decoder = codecs.getincrementaldecoder("utf-8")()
    try:
        for start in range(0, len(content), _BLOCK):
            decoder.decode(content[start : start + _BLOCK], final=start + _BLOCK >= len(content))
    except UnicodeDecodeError:
        return False
    return True
