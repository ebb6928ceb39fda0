"""Compiles a minion's pillar with Salt's own compiler."""

from __future__ import annotations

import functools
import os
import threading
from typing import Any, Callable

import salt.pillar

from brine_salt import Load, Opts

_SOURCES: dict[str, Callable[..., str]] = {
    "get_tops": lambda *_args, **_kwargs: "the top file",
    "render_pstate": lambda sls, saltenv, *_args, **_kwargs: f"SLS '{sls}' in environment '{saltenv}'",
    "_external_pillar_data": lambda _pillar, _settings, name: f"ext_pillar '{name}'",
}


class Pillars:
    def __init__(self, opts: Opts, report_source: Callable[[str], None]) -> None:
        self._opts = opts
        if opts["pillar_cache"]:
            os.makedirs(os.path.join(opts["cachedir"], "pillar_cache"), mode=0o700, exist_ok=True)
        _report_sources(report_source)
        _report_missing_ext_pillars()

    def compile(self, minion: str, load: Load) -> Any:
        # Salt writes the grains and the environment into the options that it is given.
        opts = dict(self._opts)
        arguments = (opts, {**load["grains"], "id": minion}, minion, load.get("saltenv", load.get("env")))
        request = {name: load.get(name) for name in ("ext", "pillarenv", "pillar_override", "extra_minion_data")}
        if opts["pillar_cache"]:
            return salt.pillar.get_pillar(*arguments, **request, clean_cache=load.get("clean_cache")).compile_pillar()
        # On 3008 `get_pillar` would also write the minion data cache, which is the master's to write.
        return salt.pillar.Pillar(*arguments, **request).compile_pillar()


def _report_sources(report: Callable[[str], None]) -> None:
    """Keeps the master told what is being read, so that it can name the source if this process hangs or dies."""
    owner = (os.getpid(), threading.get_ident())
    open_sources: list[str] = []

    def announced(method: Callable[..., Any], describe: Callable[..., str]) -> Callable[..., Any]:
        @functools.wraps(method)
        def announce_and_run(compiler: Any, *args: Any, **kwargs: Any) -> Any:
            if (os.getpid(), threading.get_ident()) != owner:  # A forked runner has no call to report on.
                return method(compiler, *args, **kwargs)
            open_sources.append(describe(*args, **kwargs))
            try:
                report(", ".join(open_sources))
                return method(compiler, *args, **kwargs)
            finally:
                open_sources.pop()
                report(", ".join(open_sources))

        return announce_and_run

    for name, describe in _SOURCES.items():
        setattr(salt.pillar.Pillar, name, announced(getattr(salt.pillar.Pillar, name), describe))


def _report_missing_ext_pillars() -> None:
    """Salt only logs an ext_pillar that does not load, and hands out the pillar without its data."""
    run_ext_pillars = salt.pillar.Pillar.ext_pillar

    def run_and_report(compiler: Any, *args: Any, **kwargs: Any) -> Any:
        pillar, errors = run_ext_pillars(compiler, *args, **kwargs)
        entries = compiler.opts.get("ext_pillar")
        excluded = compiler.opts.get("exclude_ext_pillar", [])
        for entry in entries if isinstance(entries, list) else []:
            for name in entry if isinstance(entry, dict) else []:
                if name not in excluded and name not in compiler.ext_pillars:
                    errors.append(f"ext_pillar '{name}' is not available on the master")
        return pillar, errors

    salt.pillar.Pillar.ext_pillar = run_and_report
