"""The Opdebug record, in which an Ascend device says which task overflowed."""

import struct
from typing import Any

from attrs import frozen

from sot.profiles.dump import MAGIC, Tensor
from sot.profiles.errors import CutFileError, MalformedFileError

UNSET = 65535
NO_OVERFLOW = "no overflow flagged"

_OLD_SIZE = 2048
_IDS = ("model_id", "stream_id", "task_id", "task_type")
_OLD_INFO = (*_IDS, "pc_start", "para_base")
_OLD_UNITS = {  # where the info block is, where the rest is, and what the rest is
    "DHA Atomic Add": (0, 512, ("status",)),
    "L2 Atomic Add": (128, 768, ("status",)),
    "AI Core": (256, 1024, ("kernel_code", "block_idx", "status")),
}
_NEW_HEADER = struct.Struct("<6I")
_CORE_FIELDS = ("thread_id", "pc_start", "para_base", "core_id", "block_id")
_NEW_UNITS = {
    0: ("AIC", _CORE_FIELDS),
    1: ("AIV", _CORE_FIELDS),
    2: ("AICPU", ("cpu_id", "thread_id")),
    3: ("SDMA", ("thread_id", "src_addr", "dst_addr", "channel_id")),
}
_ADDRESSES = {"pc_start", "para_base", "kernel_code", "src_addr", "dst_addr"}
_CORES = {"AI Core", "AIC", "AIV"}
_CORE_BITS = {
    0x8: "negating the smallest signed integer",
    0x10: "integer add, subtract or multiply",
    0x20: "floating-point arithmetic",
    0x80: "negative float converted to unsigned",
    0x100: "float32 or int32 converted to float16",
    0x400: "matrix accumulation",
}

Fields = dict[str, Any]


@frozen
class Record:
    """One decoded Opdebug record."""

    flagged: dict[str, Fields]
    """The units that overflowed, by name. The last one identifies the operator."""
    content: Fields
    """Every field, in the shape of the vendor's JSON."""
    oddity: str = ""


def read_record(tensor: Tensor) -> Record:
    raw = tensor.raw(_OLD_SIZE)
    if raw.startswith(MAGIC):
        return _new_record(tensor, raw)
    if tensor.size != _OLD_SIZE:
        cause = f"a record of the old layout has {_OLD_SIZE} bytes, but this has {tensor.size}"
        raise MalformedFileError(tensor.file, tensor.name, cause)
    units = {
        unit: _fields(raw, info_at, _OLD_INFO) | _fields(raw, rest_at, rest)
        for unit, (info_at, rest_at, rest) in _OLD_UNITS.items()
    }
    return Record({unit: fields for unit, fields in units.items() if fields["status"]}, units)


def _new_record(tensor: Tensor, raw: bytes) -> Record:
    try:
        magic, version, valid, unit_number, reserved, length = _NEW_HEADER.unpack_from(raw)
        if unit_number not in _NEW_UNITS:
            cause = f"acc_type is {unit_number}, expected 0 to {max(_NEW_UNITS)}"
            raise MalformedFileError(tensor.file, tensor.name, cause)
        unit, own_fields = _NEW_UNITS[unit_number]
        fields = _fields(raw, _NEW_HEADER.size, (*_IDS, "context_id", *own_fields))
        words = 4 if version == 1 and unit in _CORES else 1
        status = struct.unpack_from(f"<{words}Q", raw, _NEW_HEADER.size + 8 * len(fields))
    except struct.error:
        cause = f"the record ends after {len(raw)} bytes, before its status"
        raise CutFileError(tensor.file, tensor.name, cause) from None
    expected = 8 * (len(fields) + words)
    fields["status"] = list(status) if words > 1 else status[0]
    entry = {"valid": valid, "acc_type": unit, "rsv": reserved, "data_len": length, "data": fields}
    odd = f"valid is {valid} and data_len {length}, expected 1 and {expected}"
    return Record(
        {unit: fields} if any(status) else {},
        {"magic": hex(magic), "version": version, "acc_list": entry},
        "" if (valid, length) == (1, expected) else odd,
    )


def _fields(raw: bytes, offset: int, names: tuple[str, ...]) -> Fields:
    pairs = zip(names, struct.unpack_from(f"<{len(names)}Q", raw, offset), strict=True)
    return {name: hex(value) if name in _ADDRESSES else value for name, value in pairs}


def status_in_words(unit: str, status: int | list[int]) -> str:
    if unit.endswith("Atomic Add"):
        return "overflow in an atomic add"
    if unit not in _CORES or isinstance(status, list):
        return "overflow (the bits of this status are not documented)"
    causes = [cause for bit, cause in _CORE_BITS.items() if status & bit]
    if others := status & ~sum(_CORE_BITS):
        causes.append(f"undocumented bits {others:#x}")
    return "; ".join(causes)
