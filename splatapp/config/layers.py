"""Merges layers of options into a `Config`, and turns its validation errors into messages that name the source.

A layer is the options from one source: a file, the `--set` arguments, the flags or a Python call.
"""

import difflib
import re
from collections.abc import Iterable, Mapping
from types import MappingProxyType
from typing import Any, NamedTuple, get_args

from pydantic import ValidationError

from splatapp.config.options import ALIASES, Config, stored_name
from splatapp.config.plugins import same_plugin
from splatapp.core.errors import InputError

# The options whose value is a mapping, each with the option that names the plugin it is passed to.
NESTED = {"loss_options": "loss", "strategy_options": "strategy"}
# The two options that say when a run ends. Only one of them can be set.
ENDINGS = ("steps", "time_limit")


class Options(NamedTuple):
    """One layer: values that have not been validated yet, keyed as the user spelled them, and where they came from."""

    source: str
    values: Mapping[str, Any]
    places: Mapping[str, str] = MappingProxyType({})  # by key, where more is known than `source`, such as a line

    def place_of(self, key: str) -> str:
        return self.places.get(key, self.source)


def stack_options(*layers: Options) -> Options:
    """Combines layers into one. Later layers win, and a plugin's options merge key by key.

    A layer that sets `steps` unsets an earlier `time_limit`, and the reverse. A layer that names another plugin drops
    the options of the earlier plugin. Either spelling of an option overrides the other.
    """
    values: dict[str, Any] = {}
    places: dict[str, str] = {}
    for layer in layers:
        _refuse_both_spellings(layer)
        if any(layer.values.get(key) is not None for key in ENDINGS):
            values |= {key: None for key in ENDINGS if key in values}
        for key, plugin in NESTED.items():
            if values.get(plugin) and not same_plugin(layer.values.get(plugin, values[plugin]), values[plugin]):
                values.pop(key, None)
        for alias, name in ALIASES.items():
            if alias in layer.values or name in layer.values:
                values.pop(name if alias in layer.values else alias, None)
        values = _merged(values, layer.values)
        places |= {key: layer.place_of(key) for key in layer.values}
    return Options(layers[-1].source if layers else "", values, places)


def _refuse_both_spellings(layer: Options) -> None:
    for alias, name in ALIASES.items():
        if alias in layer.values and name in layer.values:
            where = " and ".join(dict.fromkeys(map(layer.place_of, (alias, name))))
            raise InputError(f"{where}: {alias} and {name} are two spellings of one option. Give one of them.")


def _merged(earlier: Any, later: Any) -> Any:
    if not (isinstance(earlier, Mapping) and isinstance(later, Mapping)):
        return later
    return {**earlier, **{key: _merged(earlier.get(key), value) for key, value in later.items()}}


def merge_options(*layers: Options) -> Config:
    """Stacks the layers and validates the result. Raises InputError for the first mistake."""
    given = stack_options(*layers)
    values = {stored_name(key): x for key, x in given.values.items() if x is not None or key not in NESTED}
    try:
        return Config.model_validate(values)
    except ValidationError as error:
        raise _explained(error, given) from None


def _explained(error: ValidationError, given: Options) -> InputError:
    problem, spelled = error.errors()[0], {stored_name(key): key for key in given.values}
    cause = problem["msg"].removeprefix("Value error, ").replace("Input should", "it should")
    cause += "" if cause.endswith("?") else "."
    if not problem["loc"]:  # the options are each valid, but not together
        places = [given.place_of(spelled[word]) for word in re.findall(r"\w+", cause) if word in spelled]
        return InputError(f"{' and '.join(dict.fromkeys(places))}: {cause}")
    name = str(problem["loc"][0])
    key = spelled[name]
    if problem["type"] == "extra_forbidden":
        return unknown_option(given.place_of(key), key)
    value = given.values[key]
    choices = {"literal_error": get_args(Config.model_fields[name].annotation), "bool_parsing": ("true", "false")}
    if problem["type"] in choices and value is not None:
        cause += f" Did you mean {_nearest(str(value), choices[problem['type']])}?"
    return InputError(f"{given.place_of(key)}: {key} is {'empty' if value is None else repr(value)}, but {cause}")


def unknown_option(place: str, key: str, also_valid: Iterable[str] = ()) -> InputError:
    nearest = _nearest(key, [*Config.model_fields, *ALIASES, *also_valid])
    return InputError(f"{place}: there is no option {key!r}. Did you mean {nearest}?")


def _nearest(word: str, choices: Iterable[str]) -> str:
    """The choice that is spelled most like `word`, or that other tools call by that word."""
    word = word.lower()[:100]
    return difflib.get_close_matches({"gpu": "cuda", "iterations": "steps"}.get(word, word), choices, n=1, cutoff=0)[0]
