"""Finds the source files that a kernel is compiled from, so that its cached machine code changes with any of them."""

import ast
import functools
import hashlib
import importlib.util
from collections.abc import Iterator
from pathlib import Path

_PACKAGE = __name__.partition(".")[0]
_PACKAGE_PARENT = Path(__file__).parents[__name__.count(".")]


@functools.cache
def sources_digest(module: str, root: Path = _PACKAGE_PARENT) -> str:
    return hashlib.sha256(repr(sorted(imported_sources(module, root).items())).encode()).hexdigest()[:16]


def imported_sources(module: str, root: Path = _PACKAGE_PARENT) -> dict[str, bytes]:
    """The source of `module` and of every module that it imports, directly or not, by module name.

    Only splatapp and the package of `module` are followed. Both are looked for in the folder `root`.
    """
    followed, found, waiting = (_PACKAGE, module.partition(".")[0]), {}, [module]
    while waiting:
        name = waiting.pop()
        if name not in found and name.partition(".")[0] in followed and (parsed := _parse(name, root)):
            found[name], imports = parsed
            waiting += imports
    return found


@functools.cache
def _parse(module: str, root: Path) -> tuple[bytes, tuple[str, ...]] | None:
    """A module's source and the names that it imports, or None if `module` is not a module."""
    path = root.joinpath(*module.split("."))
    for file, package in ((path / "__init__.py", module), (path.with_suffix(".py"), module.rpartition(".")[0])):
        if file.is_file():
            source = file.read_bytes()
            return source, tuple(_imported_names(ast.parse(source), package))
    return None


def _imported_names(node: ast.AST, package: str) -> Iterator[str]:
    """`from a import b` gives both a and a.b, since b may be a submodule or a name that a re-exports."""
    if isinstance(node, ast.Import):
        yield from (alias.name for alias in node.names)
    elif isinstance(node, ast.ImportFrom):
        source = importlib.util.resolve_name("." * node.level + (node.module or ""), package)
        yield from (source, *(f"{source}.{alias.name}" for alias in node.names))
    elif not isinstance(node, ast.expr):  # an expression holds no import, and expressions are most of the tree
        for child in ast.iter_child_nodes(node):
            yield from _imported_names(child, package)
