"""The types of the options' values. Each also accepts its value as text, which is how files and `--set` give it."""

import difflib
import re
from typing import Annotated, Any

from pydantic import AfterValidator, BeforeValidator, JsonValue

from splatapp.config.plugins import split_plugin
from splatapp.config.strategies import STRATEGIES

_EXPONENT = re.compile(r"\d[\d_.]*[eE][-+]?\d+")
_GROUPED = re.compile(r"[-+]?[1-9]\d{0,2}([.,'\u2019\s]\d{3})+([.,]\d{1,2})?")


def _refuse_boolean(value: Any) -> Any:
    """Pydantic would take True for 1."""
    if isinstance(value, bool):
        raise ValueError("a number is needed")
    return value


def refuse_grouping(value: Any) -> Any:
    """Pydantic would take "150.000" for 150, which in much of the world is how 150000 is written."""
    if isinstance(value, str) and _GROUPED.fullmatch(text := value.strip()):
        raise ValueError(f"a number takes no thousands separator. If you mean {_digits(text)}, write that")
    return value


def _refuse_comma(value: Any) -> Any:
    """Pydantic refuses a comma too, but does not say why."""
    if isinstance(value, str) and re.fullmatch(r"[\d.]*,[\d.,]+([eE][-+]?\d+)?", value.strip()):
        raise ValueError("a number takes a decimal point, as in 0.5, and no comma")
    return value


def _refuse_grouped_seconds(value: Any) -> Any:
    """3.600 may be an hour. Stored configs never end a fraction in 0, and 1.125 is left to mean what it says."""
    found = isinstance(value, str) and re.fullmatch(r"([1-9]\d{0,2}\.\d\d0) ?s?", value.strip())
    if found:
        raise ValueError(f"that could be {_digits(found[1])} or {float(found[1]):g} seconds. Write one of those")
    return value


def _digits(text: str) -> str:
    return re.sub(r"\D", "", text)


def _expand_exponent(value: Any) -> Any:
    """Pydantic takes the float 1e6 for an integer, but not the text "1e6"."""
    return float(value) if isinstance(value, str) and _EXPONENT.fullmatch(value) else value


def _to_seconds(value: Any) -> Any:
    """Converts a duration such as 90, 90s, 5m, 1.5h or 1h30m."""
    if not isinstance(value, str) or _EXPONENT.fullmatch(value):  # a stored config has 1e-05 for 0.00001
        return value
    number = r"(\d+\.?\d*|\.\d+)"
    found = re.fullmatch(rf"(?:{number} ?h)? ?(?:{number} ?m(?:in)?)? ?(?:{number} ?s?)?", value.strip().lower())
    # A bare number after hours, as in 1h30, could be minutes or seconds.
    if not found or not any(found.groups()) or (value.strip()[-1].isdigit() and (found[1] or found[2])):
        raise ValueError("it should be a duration such as 90s, 5m or 1h30m")
    return sum(float(count or 0) * unit for count, unit in zip(found.groups(), (3600, 60, 1), strict=True))


def _check_size(value: int) -> int:
    """Python's integers have no limit, but the estimates that are made from them are floats."""
    if value >= 10**100:
        raise ValueError("it should have 100 digits at most")
    return value


def _check_plugin(value: str) -> str:
    split_plugin(value)
    return value


def _check_strategy(value: str) -> str:
    if value not in STRATEGIES and ":" not in value:
        nearest = difflib.get_close_matches(value.lower(), STRATEGIES, n=1, cutoff=0)[0]
        raise ValueError(f"it should be {', '.join(STRATEGIES)} or file.py:Name. Did you mean {nearest}?")
    return value if value in STRATEGIES else _check_plugin(value)


# Pydantic runs each BeforeValidator before those on its left.
Whole = Annotated[
    int,
    AfterValidator(_check_size),
    BeforeValidator(_expand_exponent),
    BeforeValidator(refuse_grouping),
    BeforeValidator(_refuse_boolean),
]
Number = Annotated[float, BeforeValidator(_refuse_comma), BeforeValidator(_refuse_boolean)]
Seconds = Annotated[Number, BeforeValidator(_refuse_grouped_seconds)]
Duration = Annotated[Number, BeforeValidator(_to_seconds), BeforeValidator(_refuse_grouped_seconds)]  # in seconds
Plugin = Annotated[str, AfterValidator(_check_plugin)]
PluginOptions = dict[str, JsonValue]
StrategyName = Annotated[str, AfterValidator(_check_strategy)]
