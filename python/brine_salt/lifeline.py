"""Whatever Salt forks must end with the master, even when the master is killed."""

from __future__ import annotations

import contextlib
import fcntl
import os
import signal
import sys
import threading
from typing import Any

from brine_salt.channel import LOG_FD


def end_with_master() -> None:
    """Has the kernel kill this process group when stdin closes. The master holds its other end and never writes."""
    lifeline = os.dup(0)
    with open(os.devnull, "rb") as nothing:
        os.dup2(nothing.fileno(), 0)
    if sys.platform == "linux":
        fcntl.fcntl(lifeline, fcntl.F_SETOWN, -os.getpid())
        fcntl.fcntl(lifeline, fcntl.F_SETSIG, signal.SIGKILL)
        fcntl.fcntl(lifeline, fcntl.F_SETFL, fcntl.fcntl(lifeline, fcntl.F_GETFL) | os.O_ASYNC)


def tether_daemons() -> None:
    """A background runner leaves the process group. It may outlive its worker, but not the master."""
    import salt.utils.process

    daemonize = salt.utils.process.daemonize

    def daemonize_on_a_tether(*args: Any, **kwargs: Any) -> None:
        daemonize(*args, **kwargs)
        threading.Thread(target=_kill_group_when_master_ends, daemon=True).start()

    salt.utils.process.daemonize = daemonize_on_a_tether


def _kill_group_when_master_ends() -> None:
    with contextlib.suppress(OSError):
        os.read(LOG_FD, 1)
    os.killpg(0, signal.SIGKILL)
