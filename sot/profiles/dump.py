"""The container of an Ascend dump: a length, a protobuf header, then the tensors' bytes."""

from __future__ import annotations

import json
import math
from collections.abc import Iterator
from functools import cache
from pathlib import Path
from typing import TYPE_CHECKING, Any

from attrs import frozen

from sot.numerics.summary import CHUNK_ITEMS
from sot.profiles.dump_types import DATA_TYPES, FORMATS, UNDEFINED, DataType
from sot.profiles.errors import (
    CutFileError,
    MalformedFileError,
    ProfileError,
    UnsupportedFormatError,
)
from sot.profiles.sources import opened

if TYPE_CHECKING:
    from numpy.typing import NDArray

MAX_HEADER_BYTES = 16 << 20
MAX_DIMENSIONS = 32
MAGIC = b"ZZZZ"

# The fields that are used, as (name, number, type). A type in a list is repeated.
_TENSOR = (("type", 1, "int32"), ("format", 2, "int32"), ("shape", 3, "Shape"))
_SCHEMA: dict[str, list[tuple[str, int, Any]]] = {
    "Shape": [("dim", 1, ["uint64"])],
    "Input": [*_TENSOR, ("size", 5, "uint64")],
    "Output": [*_TENSOR, ("size", 6, "uint64")],
    "Memory": [("size", 3, "uint64")],
    "Attr": [("value", 2, "bytes")],
    "Header": [
        ("output", 3, ["Output"]),
        ("input", 4, ["Input"]),
        ("buffer", 5, ["Memory"]),
        ("op_name", 6, "bytes"),
        ("attr", 7, ["Attr"]),
        ("space", 8, ["Memory"]),
    ],
}


@frozen
class Tensor:
    """Where one tensor lies in a dump. Its bytes are read only when asked for."""

    file: Path
    name: str
    """`input:0`, `output:1`."""
    type_number: int
    format: str
    shape: tuple[int, ...]
    offset: int
    size: int

    @property
    def data_type(self) -> DataType | None:
        return DATA_TYPES.get(self.type_number)

    def raw(self, limit: int) -> bytes:
        with opened(self.file) as stream:
            stream.seek(self.offset)
            return stream.read(min(self.size, limit))

    def chunks(self) -> Iterator[NDArray[Any]]:
        """The values in C order, a few at a time. The data type must be a known one."""
        data_type = DATA_TYPES[self.type_number]
        count = math.prod(self.shape)
        if (needed := _bytes(count, data_type)) > self.size:
            cause = f"{data_type.name} of shape {self.shape} needs {needed:,} bytes"
            raise MalformedFileError(self.file, self.name, f"{cause}, but has {self.size:,}")
        with opened(self.file) as stream:
            stream.seek(self.offset)
            for start in range(0, count, CHUNK_ITEMS):
                items = min(CHUNK_ITEMS, count - start)
                raw = stream.read(_bytes(items, data_type))
                if len(raw) < _bytes(items, data_type):
                    raise CutFileError(self.file, self.name, "the file shrank while it was read")
                yield data_type.decode(raw)[:items]


def _bytes(items: int, data_type: DataType) -> int:
    return -(-items * data_type.bits // 8)


@frozen
class Dump:
    """What the header of one dump file says: an operator and its tensors."""

    op_name: str
    tensors: list[Tensor]
    """The inputs, then the outputs, as far as they are whole."""
    errors: list[ProfileError]
    trailing_bytes: int


def read_dump(file: Path) -> Dump:
    """Read the header alone. Each tensor reads its own bytes when asked."""
    header, offset, file_size = _read_header(file)
    if any(_is_sliced(attribute.value) for attribute in header.attr):
        raise UnsupportedFormatError(file, "header", "sliced tensors (threadMode) are unsupported")
    tensors = []
    errors: list[ProfileError] = []
    for role in ("input", "output", "buffer", "space"):
        for index, entry in enumerate(getattr(header, role)):
            name = f"{role}:{index}"
            if entry.size and offset + entry.size > file_size:
                cause = f"ends at byte {offset + entry.size:,}, but the file has {file_size:,}"
                errors.append(CutFileError(file, name, cause))
            elif role in ("buffer", "space"):
                pass
            elif len(entry.shape.dim) > MAX_DIMENSIONS:
                errors.append(MalformedFileError(file, name, f"over {MAX_DIMENSIONS} dimensions"))
            else:
                shape = (entry.size,) if entry.type == UNDEFINED else tuple(entry.shape.dim)
                layout = FORMATS.get(entry.format, str(entry.format))
                tensors.append(Tensor(file, name, entry.type, layout, shape, offset, entry.size))
            offset += entry.size
    op_name = header.op_name.decode(errors="backslashreplace")
    return Dump(op_name, tensors, errors, max(file_size - offset, 0))


def _read_header(file: Path) -> tuple[Any, int, int]:
    """The header, where it ends, and the file's size."""
    try:
        from google.protobuf.message import DecodeError
    except ImportError:
        cause = "reading dumps needs protobuf: pip install 'sot-trace[protobuf]'"
        raise UnsupportedFormatError(file, "", cause) from None

    with opened(file) as stream:
        file_size = file.stat().st_size
        start = stream.read(8)
        length = int.from_bytes(start, "little")
        if start.startswith(MAGIC):
            raise UnsupportedFormatError(file, "byte 0", "the nano container is unsupported")
        if start.startswith(b"\n\x031."):  # a bare protobuf opens with its version
            raise UnsupportedFormatError(file, "byte 0", "version 1 dumps are unsupported")
        if file_size <= 8:
            raise CutFileError(file, f"byte {file_size}", "the file ends before its header")
        if length > file_size - 8:
            cause = f"the header's length is {length:,} bytes, but the file has {file_size:,}"
            raise CutFileError(file, "byte 0", cause)
        if not 0 < length <= MAX_HEADER_BYTES:
            cause = f"the header's length is {length:,} bytes, expected 1 to {MAX_HEADER_BYTES:,}"
            raise MalformedFileError(file, "byte 0", cause)
        try:
            return _header_class().FromString(stream.read(length)), 8 + length, file_size
        except DecodeError:
            raise MalformedFileError(file, "byte 8", "the header is not valid protobuf") from None


@cache
def _header_class() -> Any:
    from google.protobuf import descriptor_pb2, descriptor_pool, message_factory

    schema = descriptor_pb2.FileDescriptorProto(name="dump.proto", syntax="proto3")
    for message_name, fields in _SCHEMA.items():
        message = schema.message_type.add(name=message_name)
        for name, number, kind in fields:
            repeated = isinstance(kind, list)
            label = "LABEL_REPEATED" if repeated else "LABEL_OPTIONAL"
            kind = kind[0] if repeated else kind
            described = (
                {"type": "TYPE_MESSAGE", "type_name": kind}
                if kind in _SCHEMA
                else {"type": f"TYPE_{kind.upper()}"}
            )
            message.field.add(name=name, number=number, label=label, **described)
    pool = descriptor_pool.DescriptorPool()
    pool.Add(schema)
    return message_factory.GetMessageClass(pool.FindMessageTypeByName("Header"))


def _is_sliced(attribute: bytes) -> bool:
    try:
        content = json.loads(attribute)
    except (ValueError, RecursionError):
        return False  # most attributes are not JSON
    return isinstance(content, dict) and bool(content.get("threadMode"))
