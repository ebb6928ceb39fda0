"""Compiles each Jinja template once. It is still rendered for each minion, in an environment of its own."""

from __future__ import annotations

import functools
from types import CodeType
from typing import Any, Callable, Dict, Hashable, NamedTuple

import jinja2
import jinja2.sandbox
import salt.utils.templates

from brine_salt.cache import MIB, Cache

_TESTED_JINJA = ("3.0.", "3.1.")
_BYTES_PER_SOURCE_CHARACTER = 8
_MARKERS = ("{{", "{%", "{#", "#jinja2:", "\r")
_SYNTAX_OPTIONS = ("jinja_env", "jinja_sls_env")
_SETTINGS_FOR_TAGS_ONLY = {"trim_blocks", "lstrip_blocks"}

# All that Jinja's compiler reads from an environment, besides its extensions, filters and tests.
_SETTINGS = (
    *("block_start_string", "block_end_string", "variable_start_string", "variable_end_string"),
    *("comment_start_string", "comment_end_string", "line_statement_prefix", "line_comment_prefix"),
    *("trim_blocks", "lstrip_blocks", "newline_sequence", "keep_trailing_newline"),
    *("autoescape", "optimized", "is_async", "undefined"),
)
_EXTENSIONS = {
    "jinja2.ext.ExprStmtExtension",
    "jinja2.ext.LoopControlExtension",
    "salt.utils.jinja.SerializerExtension",
}

# Jinja's own `random` takes the context, so the compiler never calls it.
_PURE_MODULES = {"jinja2.filters", "jinja2.tests", "jinja2.utils", "markupsafe", "builtins", "_operator"}
_SALT_MODULES = ("salt.utils.", "salt.loaded.int.utils.")
_PURE_IN_SALT = {
    *("json", "tojson", "yaml", "yaml_encode", "yaml_dquote", "yaml_squote", "load_json", "python", "quote"),
    *("regex_escape", "regex_match", "regex_replace", "regex_search", "to_bool", "to_num", "sequence", "is_list"),
    *("unique", "union", "intersect", "difference", "min", "max", "avg", "match", "equalto", "list"),
    *("md5", "sha1", "sha256", "sha512", "base64_encode", "base64_decode", "path_join"),
}


class _Compiled(NamedTuple):
    code: CodeType
    filters: dict[str, Hashable]
    tests: dict[str, Hashable]


class _Watched(Dict[str, Any]):
    """An environment's filters or tests, noting what the compiler does with them.

    It calls a filter whose arguments are constant, and puts the result into the code. Kept for the next minion,
    `{{ 32 | random_str }}` would give that one the same password.
    """

    def __init__(self, functions: dict[str, Any]) -> None:
        super().__init__(functions)
        self.used: dict[str, Hashable] = {}
        self.has_called_impure = False

    def get(self, name: str, default: Any = None) -> Any:
        function = super().get(name, default)
        self.used[name] = _identity(function)
        if function is None or _is_pure(name, function):
            return function

        @functools.wraps(function)
        def note_and_call(*args: Any, **kwargs: Any) -> Any:
            self.has_called_impure = True
            return function(*args, **kwargs)

        return note_and_call


def _identity(function: Any) -> Hashable:
    """Salt makes its filters anew for each environment, so they cannot be compared themselves."""
    return tuple(getattr(function, name, None) for name in ("__module__", "__qualname__", "jinja_pass_arg"))


def _is_pure(name: str, function: Any) -> bool:
    module = getattr(function, "__module__", None) or ""
    return module in _PURE_MODULES or (name in _PURE_IN_SALT and module.startswith(_SALT_MODULES))


def _are_same(used: dict[str, Hashable], functions: dict[str, Any]) -> bool:
    return all(_identity(functions.get(name)) == identity for name, identity in used.items())


def remember_templates() -> None:
    if jinja2.__version__.startswith(_TESTED_JINJA):
        _remember_code()
        _pass_plain_text()


def _remember_code() -> None:
    environment_class: Any = jinja2.sandbox.SandboxedEnvironment
    compile_source: Callable[..., Any] = environment_class.compile
    compiled: Cache[_Compiled] = Cache(32 * MIB)

    def compile_unless_known(environment: Any, source: Any, *names: Any, **options: Any) -> Any:
        if options or len(names) > 2 or type(source) is not str or not _is_salts(environment):
            return compile_source(environment, source, *names, **options)
        key = source, names, repr([getattr(environment, name) for name in _SETTINGS])
        filters, tests = environment.filters, environment.tests
        known = compiled.get(key)
        if known and _are_same(known.filters, filters) and _are_same(known.tests, tests):
            return known.code
        environment.filters, environment.tests = watched = _Watched(filters), _Watched(tests)
        try:
            code = compile_source(environment, source, *names)
        finally:
            environment.filters, environment.tests = filters, tests
        if not any(each.has_called_impure for each in watched):
            entry = _Compiled(code, watched[0].used, watched[1].used)
            compiled.put(key, entry, len(source) * _BYTES_PER_SOURCE_CHARACTER)
        return code

    # The mark keeps this frame out of the tracebacks in which Salt looks for an error's line.
    environment_class.compile = jinja2.utils.internalcode(compile_unless_known)


def _is_salts(environment: Any) -> bool:
    return type(environment) is jinja2.sandbox.SandboxedEnvironment and environment.extensions.keys() == _EXTENSIONS


def _pass_plain_text() -> None:
    """Jinja gives back a text without its markers as it is, but Salt first builds an environment for it."""
    templates = salt.utils.templates
    render = templates.JINJA.render_str

    def render_unless_plain(text: Any, context: dict[str, Any], path: str | None = None) -> Any:
        if isinstance(text, str) and not any(map(text.__contains__, _MARKERS)) and _has_usual_syntax(context["opts"]):
            return text
        return render(text, context, path)

    templates.JINJA = templates.wrap_tmpl_func(render_unless_plain)


def _has_usual_syntax(opts: Any) -> bool:
    chosen = [opts.get(option) or {} for option in _SYNTAX_OPTIONS]
    return all(isinstance(settings, dict) and settings.keys() <= _SETTINGS_FOR_TAGS_ONLY for settings in chosen)
