"""The periodic work of a Salt master. Each loop has a process, so a git server that hangs holds up no other."""

from __future__ import annotations

import sys
import time
from typing import Callable, Iterator

import salt.daemons.masterapi
import salt.loader
import salt.master
import salt.minion
import salt.runner
import salt.utils.schedule

from brine_salt import Opts
from brine_salt.files import open_fileserver

RENEW = 75
"""The exit status of a loop that asks for a fresh process. The git libraries leak, so Salt renews these too."""

Updated = Callable[[], None]
Rest = Callable[[float], None]
"""Sleeps, and tells the master when to expect the next word, so that it notices a round that hangs."""


def _update_files(opts: Opts, updated: Updated, rest: Rest) -> None:
    open_fileserver(opts).init()
    # Salt looks for "git" here, which its config has renamed "gitfs". The old options' environments would stay listed.
    short_names = [name[:-2] for name in opts["fileserver_backend"] if name.endswith("fs")]
    salt.daemons.masterapi.clean_fsbackend({**opts, "fileserver_backend": short_names})
    updater = salt.master.FileserverUpdate(opts)
    due_at = dict.fromkeys(updater.buckets, 0.0)
    for _ in _rounds(rest, 1, opts["fileserver_interval"]):
        is_first = not any(due_at.values())
        for interval, backends in updater.buckets.items():
            if time.monotonic() >= due_at[interval]:
                # The master looks after `roots`. Salt would report a root that is away as removed, or hang on it.
                updater._do_update({key: args for key, args in backends.items() if key[0] != "roots"})
                due_at[interval] = time.monotonic() + interval
        if is_first:
            updated()


def _update_git_pillar(opts: Opts, updated: Updated, rest: Rest) -> None:
    repositories = salt.daemons.masterapi.init_git_pillar(opts)
    for _ in _rounds(rest, max(1, opts["git_pillar_update_interval"]), opts["maintenance_interval"]):
        for repository in repositories:
            repository.fetch_remotes()
        updated()


def _run_schedule(opts: Opts, _updated: Updated, rest: Rest) -> None:
    runners = salt.runner.RunnerClient({**opts, "quiet": True}).functions_dict()
    schedule = salt.utils.schedule.Schedule(opts, runners, returners=salt.loader.returners(opts, {}))
    while True:
        schedule.eval()
        schedule.cleanup_subprocesses()
        rest(max(1, min(opts["loop_interval"], schedule.loop_interval)))


def _expire_external_jobs(opts: Opts, _updated: Updated, rest: Rest) -> None:
    returners = salt.minion.MasterMinion(opts, states=False, rend=False).returners
    clean = f"{opts['master_job_cache']}.clean_old_jobs"
    for _ in _rounds(rest, max(1, opts["loop_interval"]), opts["maintenance_interval"]):
        if clean in returners:
            returners[clean]()


def _rounds(rest: Rest, pause_seconds: float, lifetime_seconds: float) -> Iterator[None]:
    renew_at = time.monotonic() + lifetime_seconds
    while True:
        yield
        rest(pause_seconds)
        if time.monotonic() >= renew_at:
            sys.exit(RENEW)


LOOPS: dict[str, Callable[[Opts, Updated, Rest], None]] = {
    "fileserver": _update_files,
    "git_pillar": _update_git_pillar,
    "schedule": _run_schedule,
    "job_expiry": _expire_external_jobs,
}
