"""How Ascend dumps number their data types and layouts."""

from __future__ import annotations

import math
from collections.abc import Callable
from functools import cache
from typing import TYPE_CHECKING, Any

from attrs import frozen

if TYPE_CHECKING:
    import numpy as np
    from numpy.typing import NDArray

FORMATS = dict(
    enumerate(
        """NCHW NHWC ND NC1HWC0 FRACTAL_Z NC1C0HWPAD NHWC1C0 FSR_NCHW FRACTAL_DECONV C1HWNC0
        FRACTAL_DECONV_TRANSPOSE FRACTAL_DECONV_SP_STRIDE_TRANS NC1HWC0_C04 FRACTAL_Z_C04 CHWN
        FRACTAL_DECONV_SP_STRIDE8_TRANS HWCN NC1KHKWHWC0 BN_WEIGHT FILTER_HWCK
        HASHTABLE_LOOKUP_LOOKUPS HASHTABLE_LOOKUP_KEYS HASHTABLE_LOOKUP_VALUE
        HASHTABLE_LOOKUP_OUTPUT HASHTABLE_LOOKUP_HITS C1HWNCoC0 MD NDHWC FRACTAL_ZZ FRACTAL_NZ
        NCDHW DHWCN NDC1HWC0 FRACTAL_Z_3D CN NC DHWNC FRACTAL_Z_3D_TRANSPOSE FRACTAL_ZN_LSTM
        FRACTAL_Z_G RESERVED ALL NULL ND_RNN_BIAS FRACTAL_ZN_RNN YUV YUV_A NCL FRACTAL_Z_WINO
        C1HWC0""".split()  # noqa: SIM905
    )
)


@frozen
class DataType:
    """An element type of Ascend's, and how its bytes become a NumPy array."""

    name: str
    bits: int
    holder: str
    """The NumPy type that holds each value exactly."""
    widen: Callable[[bytes], NDArray[Any]] | None = None

    def decode(self, raw: bytes) -> NDArray[Any]:
        import numpy as np

        return self.widen(raw) if self.widen else np.frombuffer(raw, self.holder)


def _bfloat16(raw: bytes) -> NDArray[np.float32]:
    import numpy as np

    words = np.frombuffer(raw, "<u2").astype("<u4")
    words <<= 16
    return words.view("<f4")


def _bits(raw: bytes) -> NDArray[np.uint8]:
    import numpy as np

    return np.unpackbits(np.frombuffer(raw, "u1"))


def _float8(
    name: str, magnitude: Callable[[int], float], nan_at_minus_zero: bool = False
) -> DataType:
    """A type of one sign bit and seven bits that `magnitude` decodes."""

    @cache
    def values() -> NDArray[np.float32]:
        import numpy as np

        table = np.array([sign * magnitude(code) for sign in (1, -1) for code in range(128)], "<f4")
        if nan_at_minus_zero:
            table[128] = math.nan
        return table

    def widen(raw: bytes) -> NDArray[np.float32]:
        import numpy as np

        return values().take(np.frombuffer(raw, "u1"))

    return DataType(name, 8, "<f4", widen)


def _ieee(code: int, mantissa_bits: int, bias: int) -> float:
    exponent, mantissa = divmod(code, 1 << mantissa_bits)
    return math.ldexp((exponent > 0) + mantissa / (1 << mantissa_bits), max(exponent, 1) - bias)


def _e5m2(code: int) -> float:
    return _ieee(code, 2, 15) if code < 0x7C else math.inf if code == 0x7C else math.nan


def _e4m3fn(code: int) -> float:
    return _ieee(code, 3, 7) if code < 0x7F else math.nan


def _hifloat8(code: int) -> float:
    """A prefix gives the exponent's width; the exponent is a sign, then bits after a hidden 1."""
    if code < 8:
        return math.ldexp(1, code - 23) if code else 0.0
    if code == 0x6F:
        return math.inf
    bits = f"{code:07b}"
    width, prefix = next(
        pair for pair in enumerate(("0001", "001", "01", "10", "11")) if bits.startswith(pair[1])
    )
    exponent, mantissa = bits[len(prefix) :][:width], bits[len(prefix) + width :]
    power = int("+-"[int(exponent[0])] + "1" + exponent[1:], 2) if exponent else 0
    return math.ldexp(int("1" + mantissa, 2), power - len(mantissa))


UNDEFINED = 0
DATA_TYPES = {
    UNDEFINED: DataType("undefined", 8, "i1"),
    1: DataType("float32", 32, "<f4"),
    2: DataType("float16", 16, "<f2"),
    3: DataType("int8", 8, "i1"),
    4: DataType("uint8", 8, "u1"),
    5: DataType("int16", 16, "<i2"),
    6: DataType("uint16", 16, "<u2"),
    7: DataType("int32", 32, "<i4"),
    8: DataType("int64", 64, "<i8"),
    9: DataType("uint32", 32, "<u4"),
    10: DataType("uint64", 64, "<u8"),
    11: DataType("bool", 8, "?"),
    12: DataType("float64", 64, "<f8"),
    16: DataType("complex64", 64, "<c8"),
    17: DataType("complex128", 128, "<c16"),
    23: DataType("resource", 64, "<i8"),
    27: DataType("bfloat16", 16, "<f4", _bfloat16),
    29: DataType("uint1", 1, "u1", _bits),
    33: _float8("hifloat8", _hifloat8, nan_at_minus_zero=True),
    34: _float8("float8_e5m2", _e5m2),
    35: _float8("float8_e4m3fn", _e4m3fn),
}
