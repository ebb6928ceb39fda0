"""Prints, as JSON, the options that this Python's Salt knows, and its master's defaults."""

from __future__ import annotations

import json
import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import salt.config

# Salt declares only some of its options. Others show only where the master reads them.
MASTER_MODULES = [
    "master",
    "channel/server",
    "transport/zeromq",
    "daemons/masterapi",
    "key",
    "crypt",
    "auth/__init__",
    "utils/minions",
    "utils/job",
    "fileserver/__init__",
    "fileserver/roots",
    "pillar/__init__",
    "returners/local_cache",
]
READ = re.compile(r"""opts(?:__)?(?:\[|\.get\()\s*["']([a-z][\w.]*)["']\s*(?:[,)]|\](?!\s*=[^=]))""")


def undeclared_options() -> set[str]:
    library = Path(salt.config.__file__).parent.parent
    files = (library / f"{module}.py" for module in MASTER_MODULES)
    return {name for file in files if file.exists() for name in READ.findall(file.read_text(encoding="utf-8"))}


def thawed(frozen: Any) -> object:
    return dict(frozen) if isinstance(frozen, Mapping) else list(frozen)


if __name__ == "__main__":
    # Salt's loader overrules some declared defaults. With an id it asks no name server.
    loaded = salt.config.apply_master_config({"id": "master"})
    defaults = {name: loaded[name] for name in salt.config.DEFAULT_MASTER_OPTS}
    names = sorted({*defaults, *salt.config.VALID_OPTS, *undeclared_options()})
    print(json.dumps({"names": names, "defaults": defaults}, default=thawed))
