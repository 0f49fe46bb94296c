"""Finds the code and the settings of a plugin, for a run to keep."""

import ast
import functools
import inspect
import math
import sys
import weakref
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

import numpy as np
from torch import Tensor

# By an object's id: the settings that training changed in it, each with its values before and after.
_CHANGED_BY_TRAINING: dict[int, dict[str, tuple[Any, Any]]] = {}
_ABSENT = object()
_MOST_ITEMS = 64


def files_of(file: Path) -> dict[str, bytes]:
    """The file, and those in its folder that it imports, directly or not, by their paths from that folder."""
    code: dict[str, bytes] = {}
    waiting = [file]
    while waiting:
        path = waiting.pop()
        if (name := path.relative_to(file.parent).as_posix()) not in code and path.is_file():
            code[name] = path.read_bytes()
            for parts in _imports(code[name], name.split("/")[:-1]):
                for stem in (file.parent.joinpath(*parts[:end]) for end in range(1, len(parts) + 1)):
                    waiting += [stem.with_name(f"{stem.name}.py"), stem / "__init__.py"]
    return code


def _imports(source: bytes, package: list[str]) -> Iterator[list[str]]:
    """The dotted names that may be modules. Imports inside functions count, so it does not ask what is loaded."""
    try:
        nodes = list(ast.walk(ast.parse(source)))
    except (SyntaxError, ValueError):  # importing it reports that
        return
    for node in nodes:
        if isinstance(node, ast.Import | ast.ImportFrom):
            level, module = getattr(node, "level", 0), getattr(node, "module", None)
            base = (package[: len(package) + 1 - level] if level else []) + (module.split(".") if module else [])
            for parts in (base + alias.name.split(".") for alias in node.names):
                if parts[0] not in sys.stdlib_module_names and parts[0] != "splatapp":
                    yield parts


def definition_of(instance: Any) -> Any:
    """The function or class in which a loss or strategy object is written."""
    if isinstance(instance, functools.partial):
        return definition_of(instance.func)
    return instance if inspect.isroutine(instance) else type(instance)


def source_of(instance: Any) -> bytes:
    """With the base classes from the same module. Empty where Python keeps no source, as for typed input."""
    definition, source = definition_of(instance), ""
    for part in getattr(definition, "__mro__", [definition]):
        with suppress(OSError, TypeError):
            source += inspect.getsource(part) if part.__module__ == definition.__module__ else ""
    return source.encode()


def settings_of(instance: Any) -> dict[str, Any]:
    """The plain values that an object holds or a function reads, less the changes that training has made to them."""
    settings = _plain_values(instance)
    for name, (before, after) in _CHANGED_BY_TRAINING.get(id(instance), {}).items():
        if settings.get(name, _ABSENT) == after:
            settings[name] = before
    return {name: value for name, value in settings.items() if value is not _ABSENT}


@contextmanager
def training_with(instance: Any) -> Iterator[None]:
    """Notes what training changes, so that an object that counts its calls can still resume its run."""
    before = settings_of(instance)
    try:
        yield
    finally:
        after = _plain_values(instance)
        pairs = {name: (before.get(name, _ABSENT), after.get(name, _ABSENT)) for name in before | after}
        with suppress(TypeError):  # it takes no weak reference, so its id might pass to another object
            weakref.finalize(instance, _CHANGED_BY_TRAINING.pop, id(instance), None)
            _CHANGED_BY_TRAINING[id(instance)] = {name: pair for name, pair in pairs.items() if pair[0] != pair[1]}


def _plain_values(instance: Any) -> dict[str, Any]:
    if isinstance(instance, functools.partial):
        values = _plain_values(instance.func) | {f"argument_{n}": x for n, x in enumerate(instance.args)}
        values |= instance.keywords
    elif inspect.isfunction(instance):
        names, parameters = inspect.getclosurevars(instance), inspect.signature(instance).parameters
        values = {**names.globals, **names.nonlocals} | {name: x.default for name, x in parameters.items()}
    else:
        owner = instance.__self__ if inspect.ismethod(instance) else instance
        slots = {name: getattr(owner, name, None) for name in getattr(owner, "__slots__", ())}
        values = slots | getattr(owner, "__dict__", {})
    plain = {name: _as_plain(x) for name, x in values.items() if not name.startswith("_")}
    return {name: x for name, x in plain.items() if x is not _ABSENT}


def _as_plain(value: Any, depth: int = 2) -> Any:
    """A copy that a config can hold, or `_ABSENT` for what is too large to be a setting, or of another type."""
    if isinstance(value, np.generic | np.ndarray | Tensor) and math.prod(value.shape) <= _MOST_ITEMS:
        value = value.tolist()
    if isinstance(value, list | tuple | dict) and depth and len(value) <= _MOST_ITEMS:
        items = [_as_plain(x, depth - 1) for x in (value.values() if isinstance(value, dict) else value)]
        if _ABSENT in items or (isinstance(value, dict) and not all(type(key) is str for key in value)):
            return _ABSENT
        return dict(zip(value, items, strict=True)) if isinstance(value, dict) else items
    return value if type(value) in (bool, int, str) or (type(value) is float and math.isfinite(value)) else _ABSENT
