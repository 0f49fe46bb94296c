"""Loads a user's own loss or strategy. Only training and a sweep's validation come here."""

import difflib
import hashlib
import importlib.util
import inspect
import sys
import traceback
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from types import ModuleType
from typing import Any

from splatapp.config.options import Config
from splatapp.config.plugins import split_plugin
from splatapp.config.strategies import STRATEGIES
from splatapp.core.errors import InputError, SplatError, is_out_of_memory


@dataclass(frozen=True)
class Plugin:
    file: Path
    name: str
    instance: Any

    def call(self, method: str, *arguments: Any) -> Any:
        with blaming(self.file):
            return getattr(self.instance, method)(*arguments)


@dataclass(frozen=True)
class Plugins:
    loss: Plugin | None = None
    strategy: Plugin | None = None


def load_plugins(config: Config, say: Callable[[str], None]) -> Plugins:
    strategy = None if config.strategy in STRATEGIES else config.strategy
    return Plugins(
        _load("loss", config.loss, config.loss_options, "__call__", say),
        _load("strategy", strategy, config.strategy_options, "refine", say),
    )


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


def _load(
    kind: str, reference: str | None, options: Mapping[str, Any], method: str, say: Callable[[str], None]
) -> Plugin | None:
    if reference is None:
        return None
    file, name = split_plugin(reference)
    file = file.resolve()
    if not file.is_file():
        raise InputError(f"{file}: no such file, and the {kind} {name} should be in it.")
    say(f"Running the Python code in {file}, for the {kind} {name}.")
    classes = {key: value for key, value in vars(_imported(file)).items() if inspect.isclass(value)}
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
        return Plugin(file, name, classes[name](**options))


def _imported(file: Path) -> ModuleType:
    """Under a name of its own, so that a `loss.py` or `random.py` shadows nothing; and afresh after each edit."""
    source = file.read_bytes()
    name = f"splatapp_plugin_{hashlib.sha256(bytes(file) + source).hexdigest()[:16]}"
    if name not in sys.modules:
        spec = importlib.util.spec_from_file_location(name, file)
        assert spec is not None
        module = sys.modules[name] = importlib.util.module_from_spec(spec)
        if str(file.parent) not in sys.path:
            sys.path.append(str(file.parent))  # so that it can import the files in its folder
        try:
            with blaming(file):
                exec(compile(source, str(file), "exec"), vars(module))
        except BaseException:
            del sys.modules[name]
            raise
    return sys.modules[name]
