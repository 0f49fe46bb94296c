"""The types of the options' values. Each also accepts its value as text, which is how files and `--set` give it."""

import difflib
import re
from typing import Annotated, Any

from pydantic import AfterValidator, BeforeValidator, JsonValue

from splatapp.config.plugins import split_plugin
from splatapp.config.strategies import STRATEGIES


def _refuse_boolean(value: Any) -> Any:
    """Pydantic would take True for 1."""
    if isinstance(value, bool):
        raise ValueError("a number is needed")
    return value


def _expand_exponent(value: Any) -> Any:
    """Pydantic takes the float 1e6 for an integer, but not the text "1e6"."""
    return float(value) if isinstance(value, str) and value[:1].isdigit() and "e" in value.lower() else value


def _to_seconds(value: Any) -> Any:
    """Converts a duration such as 90, 90s, 5m, 1.5h or 1h30m."""
    if not isinstance(value, str):
        return value
    number = r"(\d+\.?\d*|\.\d+)"
    found = re.fullmatch(rf"(?:{number} ?h)? ?(?:{number} ?m(?:in)?)? ?(?:{number} ?s?)?", value.strip().lower())
    # A bare number after hours, as in 1h30, could be minutes or seconds.
    if not found or not any(found.groups()) or (value.strip()[-1].isdigit() and (found[1] or found[2])):
        raise ValueError("it should be a duration such as 90s, 5m or 1h30m")
    return sum(float(count or 0) * unit for count, unit in zip(found.groups(), (3600, 60, 1), strict=True))


def _check_plugin(value: str) -> str:
    split_plugin(value)
    return value


def _check_strategy(value: str) -> str:
    if value not in STRATEGIES and ":" not in value:
        nearest = difflib.get_close_matches(value.lower(), STRATEGIES, n=1, cutoff=0)[0]
        raise ValueError(f"it should be {', '.join(STRATEGIES)} or file.py:Name. Did you mean {nearest}?")
    return value if value in STRATEGIES else _check_plugin(value)


Whole = Annotated[int, BeforeValidator(_expand_exponent), BeforeValidator(_refuse_boolean)]
Number = Annotated[float, BeforeValidator(_refuse_boolean)]
Duration = Annotated[Number, BeforeValidator(_to_seconds)]  # in seconds
Plugin = Annotated[str, AfterValidator(_check_plugin)]
PluginOptions = dict[str, JsonValue]
StrategyName = Annotated[str, AfterValidator(_check_strategy)]
