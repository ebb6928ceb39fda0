"""Makes it cheaper to hand Salt's 400 options to a pillar, and to each of its loaders."""

from __future__ import annotations

import copy
from types import SimpleNamespace
from typing import Any

import salt.loader.lazy
import salt.pillar

from brine_salt.releases import release
from brine_salt.shortcuts.deep_copy import deep_copy


def speed_up_options() -> None:
    salt.pillar.copy = salt.loader.lazy.copy = SimpleNamespace(**{**vars(copy), "deepcopy": deep_copy})
    if release() >= (3008, 0):
        from salt.utils.optsdict import OptsDict

        OptsDict.__bool__ = _has_any


def _has_any(options: Any) -> bool:
    """Without this, a test for truth counts the keys of every layer."""
    return "cachedir" in options or len(options) > 0
