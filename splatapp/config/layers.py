"""Merges layers of options into a config, and explains what is wrong with them."""

import difflib
import re
from collections.abc import Iterable, Mapping
from types import MappingProxyType
from typing import Any, NamedTuple, get_args

from pydantic import ValidationError

from splatapp.config.options import Config, same_plugin
from splatapp.core.errors import InputError

# The options that are mappings, and the plugin that each is for.
NESTED = {"loss_options": "loss", "strategy_options": "strategy"}
ENDINGS = ("steps", "time_limit")  # the two ways to say when a run ends


class Options(NamedTuple):
    """Values, and where they came from."""

    source: str
    values: Mapping[str, Any]
    places: Mapping[str, str] = MappingProxyType({})  # by option, where more is known than `source`


def stack_options(*layers: Options) -> Options:
    """Later layers win, and a plugin's options merge key by key.

    A layer that says when the run ends, by steps or by time, also overrides the other way. One that names another
    plugin drops the options of the one before.
    """
    values: dict[str, Any] = {}
    places: dict[str, str] = {}
    for layer in layers:
        if any(layer.values.get(key) is not None for key in ENDINGS):
            values |= {key: None for key in ENDINGS if key in values}
        for key, plugin in NESTED.items():
            if values.get(plugin) and not same_plugin(layer.values.get(plugin, values[plugin]), values[plugin]):
                values.pop(key, None)
        values = _merged(values, layer.values)
        places |= {key: layer.places.get(key, layer.source) for key in layer.values}
    return Options(layers[-1].source if layers else "", values, places)


def _merged(earlier: Any, later: Any) -> Any:
    if not (isinstance(earlier, Mapping) and isinstance(later, Mapping)):
        return later
    return {**earlier, **{key: _merged(earlier.get(key), value) for key, value in later.items()}}


def merge_options(*layers: Options) -> Config:
    _, values, places = stack_options(*layers)
    try:
        return Config.model_validate({key: x for key, x in values.items() if x is not None or key not in NESTED})
    except ValidationError as error:
        problem = error.errors()[0]
    cause = problem["msg"].removeprefix("Value error, ").replace("Input should", "it should")
    cause += "" if cause.endswith("?") else "."
    if not problem["loc"]:
        involved = dict.fromkeys(places[word] for word in re.findall(r"\w+", cause) if word in places)
        raise InputError(f"{' and '.join(involved)}: {cause}")
    key = str(problem["loc"][0])
    if problem["type"] == "extra_forbidden":
        raise unknown_option(places[key], key)
    given = "empty" if values[key] is None else repr(values[key])
    choices = {"literal_error": get_args(Config.model_fields[key].annotation), "bool_parsing": ("true", "false")}
    if problem["type"] in choices and values[key] is not None:
        cause += f" Did you mean {_nearest(str(values[key]), choices[problem['type']])}?"
    raise InputError(f"{places[key]}: {key} is {given}, but {cause}")


def unknown_option(place: str, key: str, also_valid: Iterable[str] = ()) -> InputError:
    nearest = _nearest(key, [*Config.model_fields, *also_valid])
    return InputError(f"{place}: there is no option {key!r}. Did you mean {nearest}?")


def _nearest(word: str, choices: Iterable[str]) -> str:
    word = word.lower()[:100]
    return difflib.get_close_matches({"gpu": "cuda", "iterations": "steps"}.get(word, word), choices, n=1, cutoff=0)[0]
