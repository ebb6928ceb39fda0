"""Parses each YAML text once.

Templates change imported data in place, so it is kept as a pickle: every reader gets a copy of its own, in which an
alias still shares its anchor's data.
"""

from __future__ import annotations

import io
import pickle
from typing import Any, Callable, Hashable

import salt.utils.jinja
import salt.utils.yamlloader
import yaml
from jinja2.environment import TemplateModule

from brine_salt.cache import MIB, Cache
from brine_salt.shortcuts.loaders import path_in_salt

_QUICKEST_LOADER = getattr(yaml, "CSafeLoader", yaml.SafeLoader)
_SALTS_LOADER = salt.utils.yamlloader.SaltYamlSafeLoader
_LOADERS = (yaml.SafeLoader, _QUICKEST_LOADER, _SALTS_LOADER)
_OWN_MODULES = ("yaml.constructor", "salt.utils.yamlloader")
_DEFAULT_TAGS = {f"tag:yaml.org,2002:{kind}" for kind in ("str", "seq", "map")}
_RENDERER = path_in_salt("renderers", "yaml.py")
_FILES = (io.TextIOWrapper, io.BufferedReader)

_parsed: Cache[bytes] = Cache(32 * MIB)


def remember_yaml() -> None:
    _remember_documents()
    _remember_imports()


def _parse_once(reader: Hashable, text: str | bytes, parse: Callable[[], Any]) -> Any:
    if _runs_sites_code(reader if reader in _LOADERS else _SALTS_LOADER):
        return parse()
    known = _parsed.get((reader, text))
    if known is not None:
        return pickle.loads(known)
    data = parse()
    if not _may_have_tags(text):
        try:
            frozen = pickle.dumps(data, pickle.HIGHEST_PROTOCOL)
        except (RecursionError, pickle.PicklingError):
            return data
        _parsed.put((reader, text), frozen, len(text) + len(frozen))
    return data


def _may_have_tags(text: str | bytes) -> bool:
    """A site can give a tag any meaning, such as a look-up of a secret."""
    has_mark = "!" in text if isinstance(text, str) else b"!" in text
    try:
        return has_mark and any(getattr(event, "tag", None) for event in yaml.parse(text, _QUICKEST_LOADER))
    except yaml.YAMLError:  # libyaml refuses some texts that PyYAML reads, such as JSON with an emoji.
        return True


def _runs_sites_code(loader: Any) -> bool:
    """Even for a text without tags. An implicit resolver can make `${name}` a look-up, for one."""
    constructors = loader.yaml_constructors.items()
    sites = {tag for tag, construct in constructors if getattr(construct, "__module__", None) not in _OWN_MODULES}
    prefixes = tuple(prefix or "" for prefix in loader.yaml_multi_constructors)
    if not sites and not prefixes:
        return False
    implied = {tag for resolvers in loader.yaml_implicit_resolvers.values() for tag, _ in resolvers}
    implied |= _DEFAULT_TAGS | set(loader.yaml_path_resolvers.values())
    return any(tag in sites or tag.startswith(prefixes) for tag in implied)


def _remember_documents() -> None:
    """For the `yaml` renderer, and for the site's own Python."""
    load = yaml.load

    def load_unless_known(stream: Any, Loader: Any = None) -> Any:  # noqa: N803
        if Loader is None:  # Allowed before PyYAML 6.
            return load(stream)
        # The renderer passes a function that it makes anew for each file.
        is_renderer = getattr(getattr(Loader, "__code__", None), "co_filename", None) == _RENDERER
        if not is_renderer and Loader not in _LOADERS:
            return load(stream, Loader)
        reader = "renderer" if is_renderer else Loader
        if type(stream) in (str, bytes):
            return _parse_once(reader, stream, lambda: load(stream, Loader))
        if type(stream) in _FILES:
            text = stream.read()
            return _parse_once(reader, text, lambda: load(_file_like(stream, text), Loader))
        return load(stream, Loader)

    yaml.load = load_unless_known


def _file_like(file: Any, text: str | bytes) -> Any:
    """An error names the file."""
    copy: Any = io.StringIO(text, newline="") if isinstance(text, str) else io.BytesIO(text)
    copy.name = getattr(file, "name", "<file>")
    return copy


def _remember_imports() -> None:
    """For `import_yaml` and `load_yaml`, which spend as long again on converting what was parsed."""
    extension = salt.utils.jinja.SerializerExtension
    load = extension.load_yaml

    def load_yaml(serializer: Any, value: Any) -> Any:
        if type(value) not in (str, TemplateModule):
            return load(serializer, value)
        text = str(value)
        return _parse_once("import", text, lambda: load(serializer, text))

    extension.load_yaml = load_yaml
