"""Compiles a minion's pillar with Salt's own compiler."""

from __future__ import annotations

import functools
import os
import threading
from typing import Any, Callable, Iterator, Mapping

import salt.fileclient
import salt.pillar
import salt.utils.gitfs
import salt.utils.url

from brine_salt import Load, Opts
from brine_salt.git_remotes import require_fetched
from brine_salt.roots import UnreadableError, is_file
from brine_salt.shortcuts import speed_up_pillars

_SOURCES: dict[str, Callable[..., str]] = {
    "get_tops": lambda *_args, **_kwargs: "the top file",
    "render_pillar": lambda *_args, **_kwargs: "",
    "render_pstate": lambda sls, saltenv, *_args, **_kwargs: f"SLS '{sls}' in environment '{saltenv}'",
    "_external_pillar_data": lambda _pillar, _settings, name: f"ext_pillar '{name}'",
}


class _FailedPillarError(Exception):
    """Carries a pillar with `_errors` past `pillar_cache`, which would serve it long after the cure."""

    def __init__(self, pillar: Any) -> None:
        self.pillar = pillar


class Pillars:
    def __init__(self, opts: Opts, report_source: Callable[[str], None]) -> None:
        self._opts = opts
        if opts["pillar_cache"]:
            os.makedirs(os.path.join(opts["cachedir"], "pillar_cache"), mode=0o700, exist_ok=True)
        speed_up_pillars()
        _report_sources(report_source)
        _report_missing_ext_pillars()
        _report_unfetched_remotes()
        _list_environments_at_need()
        self._wait_seconds: float | None = None
        self._unreadable: UnreadableError | None = None
        self._is_outermost = False
        self._guard_reads()
        self._keep_errors_out_of_cache()

    def compile(self, minion: str, load: Load) -> Any:
        """Gives the pillar, or `[path, problem]` if a root cannot be read: a minion can put any key in a pillar."""
        self._wait_seconds = load["brine"]["wait_seconds"]
        self._unreadable = None
        self._is_outermost = True
        try:
            return self._compile(minion, load)
        except _FailedPillarError as failed:
            return [error.path, error.problem] if (error := self._unreadable) else failed.pillar
        finally:
            self._wait_seconds = None
            self._is_outermost = False

    def _compile(self, minion: str, load: Load) -> Any:
        # Salt writes the grains and the environment into the options that it is given.
        opts = {**self._opts, "pillar_roots": load["brine"]["roots"] or self._opts["pillar_roots"]}
        arguments = (opts, {**load["grains"], "id": minion}, minion, load.get("saltenv", load.get("env")))
        request = {name: load.get(name) for name in ("ext", "pillarenv", "pillar_override", "extra_minion_data")}
        if opts["pillar_cache"] and not load["brine"].get("bypass_cache"):
            return salt.pillar.get_pillar(*arguments, **request, clean_cache=load.get("clean_cache")).compile_pillar()
        # On 3008 `get_pillar` would also write the minion data cache, which is the master's to write.
        return salt.pillar.Pillar(*arguments, **request).compile_pillar()

    def _guard_reads(self) -> None:
        """Salt goes on to the next root if it cannot tell whether a file is there."""
        find = salt.fileclient.PillarClient._find_file

        def find_readable(client: Any, path: str, saltenv: str = "base") -> Any:
            below = salt.utils.url.unescape(path) if salt.utils.url.is_escaped(path) else path
            try:
                for root in client.opts["pillar_roots"].get(saltenv, []):
                    if is_file(os.path.join(root, below), self._wait_seconds):
                        break
            except UnreadableError as error:
                self._unreadable = error  # A template may catch it.
                raise
            return find(client, path, saltenv)

        salt.fileclient.PillarClient._find_file = find_readable

    def _keep_errors_out_of_cache(self) -> None:
        compile_pillar = salt.pillar.Pillar.compile_pillar

        def compile_or_fail(compiler: Any, *args: Any, **kwargs: Any) -> Any:
            # git_pillar and templates compile pillars within this one.
            is_outermost, self._is_outermost = self._is_outermost, False
            pillar = compile_pillar(compiler, *args, **kwargs)
            if is_outermost and (self._unreadable or "_errors" in pillar):
                raise _FailedPillarError(pillar)
            return pillar

        salt.pillar.Pillar.compile_pillar = compile_or_fail


class _SlsNames(Mapping[str, Any]):
    def __init__(self, compiler: Any) -> None:
        self._environments = list(compiler._get_envs())
        self._names = functools.lru_cache(None)(compiler.client.list_states)

    def __getitem__(self, saltenv: str) -> Any:
        if saltenv not in self._environments:
            raise KeyError(saltenv)
        return self._names(saltenv)

    def __iter__(self) -> Iterator[str]:
        return iter(self._environments)

    def __len__(self) -> int:
        return len(self._environments)


def _list_environments_at_need() -> None:
    """Salt walks every environment for each pillar, so one on a mount that hangs would stop those of all others."""
    salt.pillar.Pillar._Pillar__gather_avail = lambda compiler: _SlsNames(compiler)


def _report_unfetched_remotes() -> None:
    checkout = salt.utils.gitfs.GitPillar.checkout

    def checkout_or_fail(repositories: Any, *args: Any, **kwargs: Any) -> None:
        checkout(repositories, *args, **kwargs)
        require_fetched(repositories.remotes)

    salt.utils.gitfs.GitPillar.checkout = checkout_or_fail


def _report_sources(report: Callable[[str], None]) -> None:
    """Keeps the master told what is being read, so that it can name the source if this process hangs or dies."""
    owner = (os.getpid(), threading.get_ident())
    open_sources: list[str] = []

    def announced(name: str, describe: Callable[..., str]) -> Callable[..., Any]:
        method = getattr(salt.pillar.Pillar, name)

        @functools.wraps(method)
        def announce_and_run(compiler: Any, *args: Any, **kwargs: Any) -> Any:
            if (os.getpid(), threading.get_ident()) != owner:  # A forked runner has no call to report on.
                return method(compiler, *args, **kwargs)
            open_sources.append(describe(*args, **kwargs))
            try:
                report(", ".join(filter(None, open_sources)))
                return method(compiler, *args, **kwargs)
            finally:
                open_sources.pop()
                # Each report wakes the master, and the next file or the end of `render_pillar` brings one anyway.
                if name != "render_pstate":
                    report(", ".join(filter(None, open_sources)))

        return announce_and_run

    for name, describe in _SOURCES.items():
        setattr(salt.pillar.Pillar, name, announced(name, describe))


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
