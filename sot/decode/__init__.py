"""Code objects as one version-neutral instruction set."""

from sot.decode.listing import Listing, Span
from sot.decode.translate import NULL, Instruction, unsupported

__all__ = ["NULL", "Instruction", "Listing", "Span", "unsupported"]
