"""Prints, as JSON, what the master of the Salt in a folder takes and sends. It reads the source and runs none of it."""

from __future__ import annotations

import ast
import json
import re
import sys
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path

Function = ast.FunctionDef | ast.AsyncFunctionDef

# Where a request goes on its way through the master.
HANDLERS = """master channel/server daemons/masterapi auth/__init__ fileserver/__init__ fileserver/roots pillar/__init__
    utils/job utils/event utils/minions""".split()
SENDERS = "minion crypt fileclient pillar/__init__ client/__init__ utils/event modules/*".split()
FIRERS = "master channel/server key utils/job utils/event utils/batch_* fileserver/roots".split()
# Salt's own cluster, which Brine refuses.
CLUSTER_CLASS = "MasterPubServerChannel"
LOADS = {"load", "clear_load"}


class Source:
    def __init__(self, library: Path) -> None:
        self.library = library
        self.trees: dict[Path, ast.Module] = {}

    def modules(self, patterns: list[str], holding: str = "") -> Iterator[ast.Module]:
        for pattern in patterns:
            files = sorted(self.library.glob(f"{pattern}.py"))
            if not files and "*" not in pattern:
                sys.exit(f"salt/{pattern}.py is gone: tell {__file__} where its code went")
            for file in files:
                if file not in self.trees:
                    code = file.read_text(encoding="utf-8")
                    if holding not in code:
                        continue
                    tree = self.trees[file] = ast.parse(code)
                    tree.body = [node for node in tree.body if getattr(node, "name", "") != CLUSTER_CLASS]
                yield self.trees[file]


def functions(tree: ast.AST) -> list[Function]:
    """Those of a module or a class. An inner function counts as part of the one that holds it."""
    children = list(ast.iter_child_nodes(tree))
    inner = [function for node in children if isinstance(node, ast.ClassDef) for function in functions(node)]
    return [node for node in children if isinstance(node, Function)] + inner


def text(node: ast.AST | None) -> str | None:
    return node.value if isinstance(node, ast.Constant) and isinstance(node.value, str) else None


def texts(node: ast.AST) -> set[str]:
    items = node.elts if isinstance(node, ast.Tuple | ast.List | ast.Set) else [node]
    return {found for item in items if (found := text(item))}


def last_name(node: ast.AST) -> str:
    return node.attr if isinstance(node, ast.Attribute) else node.id if isinstance(node, ast.Name) else ""


def is_named(node: ast.AST, names: set[str]) -> bool:
    return isinstance(node, ast.Name) and node.id in names


def fields_read(function: Function) -> set[str]:
    fields: set[str] = set()
    for node in ast.walk(function):
        match node:
            case ast.Subscript(value=load, slice=key, ctx=ast.Load()) if is_named(load, LOADS):
                fields |= texts(key)
            case ast.Call(func=ast.Attribute(value=load, attr="get" | "pop"), args=[key, *_]) if is_named(load, LOADS):
                fields |= texts(key)
            case ast.Compare(left=key, ops=[ast.In() | ast.NotIn()], comparators=[load]) if is_named(load, LOADS):
                fields |= texts(key)
            case ast.Call(func=verify, args=[_, keys]) if last_name(verify).endswith("verify_load"):
                fields |= texts(keys)
    return fields


def fields_written(function: Function, names: set[str]) -> set[str]:
    fields: set[str] = set()
    for node in ast.walk(function):
        match node:
            case ast.Subscript(value=load, slice=key, ctx=ast.Store()) if is_named(load, names):
                fields |= texts(key)
            case ast.Assign(targets=[load], value=ast.Dict(keys=keys)) if is_named(load, names):
                fields |= {name for key in keys if (name := text(key))}
    return fields


def handed_to(function: Function) -> Iterator[str]:
    """The names of the functions that are given the load, directly or through an executor."""
    for node in ast.walk(function):
        if isinstance(node, ast.Call):
            arguments = [*node.args, *(keyword.value for keyword in node.keywords)]
            if any(is_named(argument, LOADS) for argument in arguments):
                yield from (last_name(callee) for callee in (node.func, *node.args))


def commands(source: Source) -> dict[str, set[str]]:
    """Each command that the master exposes, with the fields that it reads and those that minions send."""
    takers: dict[str, list[Function]] = defaultdict(list)
    for tree in source.modules(HANDLERS):
        for function in functions(tree):
            if any(parameter.arg in LOADS for parameter in function.args.args):
                takers[function.name].append(function)
    exposed, aliases = {"_auth"}, {}
    for node in ast.walk(next(source.modules(["master"]))):
        match node:
            case ast.Assign(targets=[ast.Name(id="expose_methods")], value=names):
                exposed |= texts(names)
            case ast.Assign(targets=[ast.Attribute(attr=name)], value=ast.Attribute(attr=other)):
                aliases[name] = other

    found: dict[str, set[str]] = {}
    for command in exposed:
        reached = [command, aliases.get(command, "")]
        for name in reached:
            reached += {callee for taker in takers[name] for callee in handed_to(taker)} - set(reached)
        found[command] = {field for name in reached for taker in takers[name] for field in fields_read(taker)}
    for tree in source.modules(SENDERS, holding='"cmd": "'):
        for function in functions(tree):
            for command, fields in requests_made(function):
                if command in found:
                    found[command] |= fields
    return found


def requests_made(function: Function) -> Iterator[tuple[str, set[str]]]:
    nodes = list(ast.walk(function))
    for load in (node for node in nodes if isinstance(node, ast.Dict)):
        entries = {name: value for key, value in zip(load.keys, load.values, strict=True) if (name := text(key))}
        if command := text(entries.get("cmd")):
            holders = {
                last_name(node.targets[0]) for node in nodes if isinstance(node, ast.Assign) and node.value is load
            }
            added = fields_written(function, holders) - fields_of_other_loads(nodes, load)
            yield command, {*entries, *added}


def fields_of_other_loads(nodes: list[ast.AST], load: ast.Dict) -> set[str]:
    """One variable may hold the load of another command in another branch."""
    others = (node for node in nodes if isinstance(node, ast.Dict) and node is not load)
    return {name for other in others for key in other.keys if (name := text(key))}


def publication(source: Source) -> set[str]:
    """The fields of a job's load and of its envelope."""
    makers = {"_prep_pub": {"load"}, "publish": {"payload"}, "wrap_payload": {"load", "payload"}}
    found = [function for tree in source.modules(["master", "channel/server"]) for function in functions(tree)]
    return {field for function in found for field in fields_written(function, makers.get(function.name, set()))}


def tag_of(node: ast.AST, function: Function, helpers: dict[str, ast.AST]) -> str:
    """A tag, with `*` for each part that is known only at run time."""

    def part(node: ast.AST) -> str:
        return tag_of(node, function, helpers)

    match node:
        case ast.Constant(value=str(constant)):
            return constant
        case ast.JoinedStr(values=parts):
            return "".join(text(each) or "*" for each in parts)
        case ast.List(elts=parts) | ast.Tuple(elts=parts):
            return "/".join(map(part, parts))
        case ast.Call(func=callee, args=arguments, keywords=keywords) if last_name(callee) == "tagify":
            given = dict(zip(("suffix", "prefix", "base"), arguments, strict=False)) | {
                each.arg: each.value for each in keywords
            }
            words = {"base": "salt"} | {name: part(value) for name, value in given.items()}
            return "/".join(words[name] for name in ("base", "prefix", "suffix") if words.get(name))
        case ast.Call(func=ast.Attribute(value=template, attr="format")):
            return re.sub(r"\{\w*\}", "*", part(template))
        case ast.Call(func=ast.Name(id=name) | ast.Attribute(attr=name)) | ast.Name(id=name) if name in helpers:
            return part(helpers[name])
        case ast.Name(id="tag"):
            assigned = (each for each in ast.walk(function) if isinstance(each, ast.Assign))
            return next((part(each.value) for each in assigned if is_named(each.targets[0], {"tag"})), "*")
    return "*"


def tag_helpers(source: Source) -> dict[str, ast.AST]:
    """What the modules' text constants and `tag_…` functions stand for."""
    helpers: dict[str, ast.AST] = {}
    for node in (node for tree in source.modules(FIRERS) for node in tree.body):
        match node:
            case ast.Assign(targets=[ast.Name(id=name)], value=value) if text(value):
                helpers[name] = value
            case ast.FunctionDef(name=name, body=[*_, ast.Return(value=ast.expr() as value)]) if name.startswith(
                "tag_"
            ):
                helpers[name] = value
    return helpers


def tags(source: Source) -> set[str]:
    found = [function for tree in source.modules(FIRERS) for function in functions(tree)]
    helpers = tag_helpers(source)
    fired = set()
    for function in found:
        for node in ast.walk(function):
            if isinstance(node, ast.Call) and last_name(node.func).startswith("fire_event"):
                given = [*node.args[1:2], *(keyword.value for keyword in node.keywords if keyword.arg == "tag")]
                fired |= {tag_of(tag, function, helpers) for tag in given}
    # A tag with no word of its own is somebody else's, passed on.
    return {tag for tag in fired if re.search(r"\w", tag)}


if __name__ == "__main__":
    salt = Source(Path(sys.argv[1]))
    print(
        json.dumps({"commands": commands(salt), "publication": publication(salt), "tags": tags(salt)}, default=sorted)
    )
