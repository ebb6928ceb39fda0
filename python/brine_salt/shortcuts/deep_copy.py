"""`copy.deepcopy`, several times as fast for the types that YAML gives."""

from __future__ import annotations

import copy
from collections import OrderedDict
from typing import Any

UNCHANGEABLE = frozenset({str, int, float, bool, bytes, type(None)})
PLAIN_MAPS = (dict, OrderedDict)


def deep_copy(data: Any, copies: dict[int, Any] | None = None) -> Any:
    kind = type(data)
    if kind in UNCHANGEABLE:
        return data
    if copies is None:
        copies = {}
    elif id(data) in copies:
        return copies[id(data)]
    if kind is not list and kind not in PLAIN_MAPS:
        return copy.deepcopy(data, copies)
    result = copies[id(data)] = data.copy()
    for key, value in enumerate(data) if kind is list else data.items():
        if type(value) not in UNCHANGEABLE:
            result[key] = deep_copy(value, copies)
    return result
