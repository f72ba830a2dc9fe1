"""Reads an ONNX file's protobuf directly, since importing the `onnx` package takes longer than a whole prediction.

The numbers of the fields are those of onnx.proto.
"""

import hashlib
from collections.abc import Iterator, Mapping

from ogive.core import OgiveError

PREDICTED = "predicted"  # the value inside the graph that is the members' calibrated mix, on the network's scale
CHECKSUM = "ogive.sha256"
_GRAPH, _METADATA = 7, 14  # of a model
_NODE, _OUTPUT = 1, 12  # of a graph
_NESTED = {  # each kind of message's fields that may hold an operator or a tensor
    "model": {7: "graph", 25: "function"},
    "function": {7: "node", 11: "attribute"},
    "graph": {1: "node", 5: "tensor", 15: "sparse"},
    "node": {5: "attribute"},
    "attribute": {5: "tensor", 6: "graph", 10: "tensor", 11: "graph", 22: "sparse", 23: "sparse"},
    "sparse": {1: "tensor", 2: "tensor"},
    "tensor": {},
}


class Foreign(OgiveError):
    """What the file does that none of ours would. The message goes after the file's name."""


def _varint(data: bytes, at: int) -> tuple[int, int]:
    number = 0
    for shift in range(0, 70, 7):
        number, at = number | (data[at] & 127) << shift, at + 1
        if data[at - 1] < 128:
            return number, at
    raise ValueError("a number is too long")


def _fields(data: bytes) -> Iterator[tuple[int, bytes | int]]:
    """A message's fields by number. Whole numbers and bytes are all that is needed of them."""
    at, end = 0, len(data)
    while at < end:
        key, at = (data[at], at + 1) if data[at] < 128 else _varint(data, at)
        if (kind := key & 7) in (0, 2) and 8 <= key < 2**32:
            number, at = (data[at], at + 1) if data[at] < 128 else _varint(data, at)
            yield key >> 3, data[at : at + number] if kind else number
            at += number if kind else 0
        elif kind in (1, 5):
            at += 8 if kind == 1 else 4
        else:
            raise ValueError("it is not protobuf")
    if at > end:
        raise ValueError("it is cut short")


def _field(number: int, value: bytes | int) -> bytes:
    is_whole = isinstance(value, int)
    parts = bytearray()
    for part in (number << 3 | 2 * (not is_whole), value if isinstance(value, int) else len(value)):
        while part > 127:
            parts.append(part & 127 | 128)
            part >>= 7
        parts.append(part)
    return bytes(parts) + (b"" if isinstance(value, int) else value)


def parted(content: bytes) -> tuple[bytes, dict[str, str]]:
    """The model without its metadata, and those of the metadata that are ours."""
    kept, metadata = [], {}
    for number, value in _fields(content):
        if number != _METADATA or isinstance(value, int):
            kept.append(_field(number, value))
            continue
        entry = {place: text.decode() for place, text in _fields(value) if isinstance(text, bytes)}
        metadata[entry.get(1, "")] = entry.get(2, "")
    return b"".join(kept), {key: text for key, text in metadata.items() if key.startswith("ogive.")}


def checksum(model: bytes, metadata: Mapping[str, str]) -> str:
    """Of the graph and our metadata, so that others may add their own."""
    digest = hashlib.sha256(_graph(model))
    for key in sorted(metadata.keys() - {CHECKSUM}):
        digest.update(f"{key}={metadata[key]}\n".encode())
    return digest.hexdigest()


def _graph(model: bytes) -> bytes:
    return b"".join(value for number, value in _fields(model) if number == _GRAPH and isinstance(value, bytes))


def refuse_foreign(message: bytes, kind: str = "model") -> None:
    """ONNX Runtime would read any file that a tensor names, and operators beyond the standard's may load code."""
    nested = _NESTED[kind]
    for number, value in _fields(message):
        if number in nested and isinstance(value, bytes):
            refuse_foreign(value, nested[number])
        elif kind == "node" and number == 7 and value not in (b"", b"ai.onnx"):
            raise Foreign("has custom operators")
        elif kind == "tensor" and number in (13, 14) and value:
            raise Foreign("keeps data in other files")


def cut(model: bytes, nodes: int) -> bytes:
    """The model of its first `nodes` alone, whose output is `PREDICTED`."""
    fields = [field for field in _fields(_graph(model)) if field[0] != _OUTPUT]
    kept = [field for field in fields if field[0] == _NODE][:nodes] + [field for field in fields if field[0] != _NODE]
    graph = b"".join(_field(*field) for field in [*kept, (_OUTPUT, _field(1, PREDICTED.encode()))])
    return b"".join(_field(*field) for field in _fields(model) if field[0] != _GRAPH) + _field(_GRAPH, graph)
