"""Asks the `master_tops` modules which states a minion gets."""

from __future__ import annotations

from typing import Any

import salt.loader
import salt.utils.dictupdate

from brine_salt import Load, Opts


class Tops:
    def __init__(self, opts: Opts) -> None:
        self._modules = salt.loader.tops(opts)
        self._names = list(opts["master_tops"])

    def gather(self, minion: str, load: Load) -> Any:
        """Raises if a module is missing or fails, since a highstate without its states would look like a success."""
        missing = [name for name in self._names if name not in self._modules]
        if missing:
            raise RuntimeError(f"master_tops names {', '.join(missing)}, which Salt cannot load")
        # The modules take the id from the options that the minion sent, so it must be the one that signed in.
        claimed = load.get("opts", {})
        grains = {**claimed.get("grains", {}), "id": minion}
        minion_opts = {**claimed, "id": minion, "grains": grains}
        top: Any = {}
        for name in self._modules:  # The loader's order, as on a stock master.
            if name in self._names:
                found = self._modules[name](opts=minion_opts, grains=grains)
                top = salt.utils.dictupdate.merge(top, found or {}, merge_lists=True)
        return top
