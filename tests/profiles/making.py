"""Writers of the formats, which share no code with the readers."""

import csv
import json
import struct
from pathlib import Path

import numpy as np

SAMPLES = Path(__file__).parent / "samples"
UNSET = 65535
TYPE_NUMBERS = {"float32": 1, "float16": 2, "int32": 7, "uint64": 10, "bool": 11, "complex64": 16}


def varint(value):
    return bytes([value]) if value < 128 else bytes([value & 127 | 128]) + varint(value >> 7)


def field(number, value):
    if isinstance(value, int):
        return varint(number << 3) + varint(value)
    return varint(number << 3 | 2) + varint(len(value)) + value


def tensor(values, dtype="float16"):
    array = np.array(values, dtype)
    return TYPE_NUMBERS[dtype], array.shape, array.tobytes()


def dump(inputs=(), outputs=(), *, name=b"net/op", extra=b"", packed=True):
    """Each tensor is (type number, shape, payload)."""

    def entry(type_number, shape, payload, size_field):
        dims = (
            field(1, b"".join(map(varint, shape)))
            if packed
            else b"".join(field(1, d) for d in shape)
        )
        return field(1, type_number) + field(3, dims) + field(size_field, len(payload))

    header = field(1, b"2.0") + b"".join(field(3, entry(*each, 6)) for each in outputs)
    header += b"".join(field(4, entry(*each, 5)) for each in inputs) + field(6, name) + extra
    payloads = b"".join(payload for *_, payload in (*inputs, *outputs))
    return struct.pack("<Q", len(header)) + header + payloads


def opdebug(*records):
    return dump(outputs=[(4, (len(record),), record) for record in records])


def new_record(task, stream=3, status=0x20, context=UNSET, thread=UNSET, unit=0):
    header = struct.pack("<6I", 0x5A5A5A5A, 0, 1, unit, 0, 88)
    return header + struct.pack("<11Q", 1, stream, task, 0, context, thread, 1, 2, 3, 4, status)


def stamp(number):
    return 1_700_000_000_000_000 + number


def ccu_task(task_id):
    header = struct.pack("<HHIIIQ", 0x5A5A, 5500, 14, 1, 48, task_id)
    body = struct.pack("<BB6xQQIIH2xIBBH", 1, 1, 11, 22, 0, 8, 5, task_id, 0, 1, task_id % 999)
    return (header + body).ljust(256, b"\xee")


def ccu_group(size, peers, rank=0):
    header = struct.pack("<HHIIIQ", 0x5A5A, 5500, 15, 1, 152, 0)
    start = struct.pack("<B7xQQIIBxHIBxHB", 1, 11, 22, rank, 8, 1, 5, 6, 0, 7, 1)
    unused = 16 - len(peers)
    slots = (*range(len(peers)), *[0xFFFF] * unused, *peers, *[0xFFFFFFFF] * unused)
    return (header + start + struct.pack("<BBBQ16H16I", 0, 3, 3, size, *slots)).ljust(256, b"\xee")


def write(folder, files):
    """Bytes and text as they are, anything else as JSON."""
    for name, content in files.items():
        if not isinstance(content, str | bytes):
            content = json.dumps(content)
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_bytes(content.encode() if isinstance(content, str) else content)
    return folder


def column(found, table, name):
    return [row[name] for row in found.tables[table].dicts()]


def error_types(found):
    return [type(error) for error in found.errors]


def read_csv(file):
    with file.open(newline="", encoding="utf-8") as stream:
        return list(csv.reader(stream))
