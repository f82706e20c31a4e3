"""Weak proxies and read-only views, which would pass each question on past the simulator."""

from __future__ import annotations

import ctypes
import gc
import weakref
from types import MappingProxyType
from typing import Any

from sot.simulator.capi import c_function

PROXIES = frozenset(map(id, weakref.ProxyTypes))
VIEWS = PROXIES | {id(MappingProxyType)}


def behind_proxy(proxy: object) -> Any:
    """The object behind a weak proxy. Anything else, or a proxy of what is gone, as it is."""
    if id(type(proxy)) not in PROXIES:
        return proxy
    address = c_function("PyWeakref_GetObject", ctypes.c_void_p, ctypes.c_void_p)(id(proxy))
    return proxy if address == id(None) else ctypes.cast(address, ctypes.py_object).value


def behind(value: object) -> Any:
    """What `value` is a view of, or else `value`."""
    if type(value) is MappingProxyType:
        return gc.get_referents(value)[0]
    return behind_proxy(value)
