"""The register of array libraries. Each has a folder here, named for its top-level package.

A folder has an `adapter`, `standins` and `values`. Each is imported only when first needed.
"""

import importlib
from functools import cache
from types import ModuleType
from typing import Literal

LIBRARIES = ("jax", "numpy", "torch", "paddle")


@cache
def load(library: str, part: Literal["adapter", "standins", "values"]) -> ModuleType:
    return importlib.import_module(f"sot.libraries.{library}.{part}")
