"""Loads a user's own loss or strategy. Only training and a sweep's validation come here."""

import difflib
import hashlib
import importlib.util
import inspect
import re
import sys
import traceback
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from types import ModuleType
from typing import Any

from splatapp.config.options import Config
from splatapp.config.plugins import OBJECT, split_plugin
from splatapp.config.strategies import STRATEGIES
from splatapp.core.errors import InputError, SplatError, is_out_of_memory
from splatapp.runs.inputs import Input
from splatapp.train.plugin_code import definition_of, files_of, settings_of, source_of

_METHODS = {"loss": "__call__", "strategy": "refine"}  # that each kind of plugin must have
_IMPORTED: dict[Path, str] = {}  # by file: the digest of the code that this process has run


@dataclass(frozen=True)
class Plugin:
    file: Path
    name: str
    instance: Any
    code: Input

    def call(self, method: str, *arguments: Any) -> Any:
        with blaming(self.file):
            return getattr(self.instance, method)(*arguments)


@dataclass(frozen=True)
class Plugins:
    loss: Plugin | None = None
    strategy: Plugin | None = None

    @property
    def inputs(self) -> dict[str, Input]:
        return {kind: plugin.code for kind, plugin in vars(self).items() if plugin}


def load_plugins(config: Config, say: Callable[[str], None], objects: Mapping[str, Any] | None = None) -> Plugins:
    """`objects` has a ready-made `loss` or `strategy`, for which the config holds `object_options`."""
    plugins = {}
    for kind in _METHODS:
        if objects and kind in objects:
            plugins[kind] = _from_object(kind, objects[kind])
        elif (reference := getattr(config, kind)) not in (None, *STRATEGIES):
            plugins[kind] = _load(kind, reference, getattr(config, f"{kind}_options"), say)
    return Plugins(**plugins)


def object_options(kind: str, instance: Any) -> dict[str, Any]:
    """What a config records of a `loss` or `strategy` object: its name and its settings."""
    if inspect.isclass(instance):
        raise InputError(f"{kind} is the class {instance.__name__}. Pass an instance: {instance.__name__}().")
    if not callable(getattr(instance, _METHODS[kind], None)):
        raise InputError(f"{kind}: a {type(instance).__name__} has no {_METHODS[kind]} method, which a {kind} needs.")
    return {kind: f"{OBJECT}:{_name_of(instance)}", f"{kind}_options": settings_of(instance)}


def _name_of(instance: Any) -> str:
    return re.sub(r"\W", "", definition_of(instance).__name__)  # a lambda's is <lambda>


def _from_object(kind: str, instance: Any) -> Plugin:
    name, source, file = _name_of(instance), source_of(instance), OBJECT
    with suppress(OSError, TypeError):
        file = inspect.getfile(definition_of(instance))
    code = Input.of_code(f"the code of {name}", {f"{name}.py": source} if source else {})
    return Plugin(Path(file), name, instance, code)


@contextmanager
def blaming(file: Path) -> Iterator[None]:
    """Report a failure at the last line of the user's file that led to it."""
    try:
        yield
    except SyntaxError as error:
        raise InputError(f"{error.filename}, line {error.lineno}: SyntaxError: {error.msg}.") from error
    except Exception as error:
        if isinstance(error, SplatError) or is_out_of_memory(error):
            raise
        frames = [frame for frame in traceback.extract_tb(error.__traceback__) if frame.filename == str(file)]
        place = f", line {frames[-1].lineno}, in {frames[-1].name}" if frames else ""
        raise InputError(f"{file}{place}: {type(error).__name__}: {error}") from error


def _load(kind: str, reference: str, options: Mapping[str, Any], say: Callable[[str], None]) -> Plugin:
    (file, name), method = split_plugin(reference), _METHODS[kind]
    if str(file) == OBJECT:
        raise InputError(f"the {kind} {name} was a Python object. Only train_scene can be given it again.")
    file = file.resolve()
    if not file.is_file():
        raise InputError(f"{file}: no such file, and the {kind} {name} should be in it.")
    say(f"Running the Python code in {file}, for the {kind} {name}.")
    files = files_of(file)
    code = Input.of_code(str(file), files, max((file.parent / each).stat().st_mtime for each in files))
    classes = {key: value for key, value in vars(_imported(file, code)).items() if inspect.isclass(value)}
    if name not in classes:
        nearest = difflib.get_close_matches(name, classes, n=1)
        raise InputError(f"{file}: there is no class {name}.{f' Did you mean {nearest[0]}?' if nearest else ''}")
    if not any(method in vars(base) for base in classes[name].__mro__):
        raise InputError(f"{file}: {name} has no {method} method, which a {kind} needs.")
    signature = inspect.signature(classes[name])
    try:
        signature.bind(**options)
    except TypeError as error:
        taken = ", ".join(signature.parameters) or "none"
        raise InputError(f"{kind}_options do not fit {name} in {file}: {error}. Its options: {taken}.") from None
    with blaming(file):
        return Plugin(file, name, classes[name](**options), code)


def _imported(file: Path, code: Input) -> ModuleType:
    """Under a name of its own, so that a `loss.py` or `random.py` shadows nothing; and afresh after each edit."""
    name = f"splatapp_plugin_{hashlib.sha256(bytes(file)).hexdigest()[:16]}"
    if _IMPORTED.get(file) != code.sha256:
        if _IMPORTED.pop(file, None):
            _forget({str(file.parent / each) for each in code.code})
        spec = importlib.util.spec_from_file_location(name, file)
        assert spec is not None
        module = sys.modules[name] = importlib.util.module_from_spec(spec)
        if str(file.parent) not in sys.path:
            sys.path.append(str(file.parent))  # so that it can import the files in its folder
        try:
            with blaming(file):
                exec(compile(code.code[file.name], str(file), "exec"), vars(module))
        except BaseException:
            del sys.modules[name]
            raise
        _IMPORTED[file] = code.sha256
    return sys.modules[name]


def _forget(files: set[str]) -> None:
    """Unloads the modules of these files, or an edit to one that a plugin imports would be recorded but not run."""
    for name, module in list(sys.modules.items()):
        if getattr(module, "__dict__", {}).get("__file__") in files and name != "__main__":
            del sys.modules[name]
