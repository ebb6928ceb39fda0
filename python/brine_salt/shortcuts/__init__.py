"""Spares Salt the work that it repeats for each pillar, without changing the result.

Only what follows from a file's content is kept. Loaders, modules, `__context__` and Jinja environments stay apart for
each minion, as on a stock master: reusing any of them hands one minion's data to the next.
"""

from __future__ import annotations

import gc

from brine_salt.releases import is_tested_release
from brine_salt.shortcuts.file_client import start_file_server_at_need
from brine_salt.shortcuts.gpg import remember_decryptions
from brine_salt.shortcuts.jinja import remember_templates
from brine_salt.shortcuts.loaders import remember_modules
from brine_salt.shortcuts.merge import merge_without_recopying
from brine_salt.shortcuts.options import speed_up_options
from brine_salt.shortcuts.sls_names import remember_sls_names
from brine_salt.shortcuts.yaml_data import remember_yaml

# A pillar makes some 100,000 containers. At Python's 700, the collector would walk them many times before they die.
_ALLOCATIONS_PER_COLLECTION = 50_000


def speed_up_loaders() -> None:
    """For every Salt process."""
    if is_tested_release():
        remember_modules()


def speed_up_pillars() -> None:
    """For a process that compiles pillars."""
    if not is_tested_release():
        return
    speed_up_options()
    start_file_server_at_need()
    remember_sls_names()
    remember_templates()
    remember_yaml()
    remember_decryptions()
    merge_without_recopying()
    gc.freeze()
    gc.set_threshold(_ALLOCATIONS_PER_COLLECTION, 2, 10)
