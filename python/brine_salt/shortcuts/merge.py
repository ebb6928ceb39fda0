"""Merges a pillar's files in time that grows with their size, and not with its square.

For each file Salt deep-copies the pillar so far, and merges the file into the copy. The result shares data with that
file until the next copy. Only those shared parts need copying, since nothing else refers to the rest. Copying them at
the same moment as Salt does gives the same result, also where aliases make one merge change several places.
"""

from __future__ import annotations

import sys
from collections.abc import Mapping
from typing import Any

import salt.pillar
import salt.utils.dictupdate

from brine_salt.shortcuts.deep_copy import PLAIN_MAPS, UNCHANGEABLE, deep_copy


class _Merged:
    """The result of a merge, and the places in it that hold data of the last file."""

    def __init__(self, data: Any) -> None:
        self.data = data
        self._shared: dict[tuple[int, Any], Any] = {}

    def unshare(self) -> None:
        copies: dict[int, Any] = {}
        # The originals must outlive the loop, or another object could take an id that is in `copies`.
        originals = [(parent, key, parent[key]) for (_, key), parent in self._shared.items()]
        for parent, key, value in originals:
            parent[key] = deep_copy(value, copies)
        self._shared.clear()

    def add(self, target: Any, source: Any, merges_lists: bool, is_own: bool = True) -> None:
        for key in list(source):
            old, new = target.get(key), source[key]
            if type(new) not in UNCHANGEABLE and isinstance(old, Mapping) and isinstance(new, Mapping):
                self.add(old, new, merges_lists, is_own and (id(target), key) not in self._shared)
                continue
            if merges_lists and isinstance(old, list) and isinstance(new, list):
                kept = deep_copy(old)
                new = kept + [item for item in new if item not in kept]
            target[key] = new
            if is_own and type(new) not in UNCHANGEABLE:
                self._shared[id(target), key] = target


def merge_without_recopying() -> None:
    compiler = salt.pillar.Pillar
    # These two use the result of a merge once, in the next merge, and keep no other reference to it.
    own_their_results = {compiler.render_pillar.__code__, compiler.render_pstate.__code__}
    results: dict[int, _Merged] = {}
    merge_recurse = salt.utils.dictupdate.merge_recurse
    render_pillar = compiler.render_pillar

    def merge(obj_a: Any, obj_b: Any, merge_lists: bool = False) -> Any:
        if type(obj_a) not in PLAIN_MAPS or type(obj_b) not in PLAIN_MAPS:
            return merge_recurse(obj_a, obj_b, merge_lists)
        caller = sys._getframe(1).f_back  # Of `dictupdate.merge`.
        if caller is None or caller.f_code not in own_their_results:
            return salt.utils.dictupdate.update(deep_copy(obj_a), obj_b, merge_lists=merge_lists)
        merged = results.pop(id(obj_a), None) or _Merged(deep_copy(obj_a))
        merged.unshare()
        merged.add(merged.data, obj_b, merge_lists)
        results[id(merged.data)] = merged
        return merged.data

    def render_and_forget(*args: Any, **kwargs: Any) -> Any:
        try:
            return render_pillar(*args, **kwargs)
        finally:
            results.clear()

    salt.utils.dictupdate.merge_recurse = merge
    compiler.render_pillar = render_and_forget
