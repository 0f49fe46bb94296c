"""Which options may differ when a run is resumed, according to the `on_resume` that each option or group declares."""

from collections.abc import Callable, Mapping
from typing import Any

from splatapp.config.groups.base import OnResume
from splatapp.config.groups.conditions import AUTOMATIC
from splatapp.config.options import GROUPS, Config
from splatapp.config.plugins import same_plugin
from splatapp.config.sizing import EARLIER_SIZING, SIZING, Sizing

RESUME_RULES = {name: rule for group in GROUPS for name, rule in group.resume_rules().items()}
# These say how a run is carried out. All the others are its recipe, and shape the result.
OPERATIONAL = frozenset(name for name, rule in RESUME_RULES.items() if rule is OnResume.FREE)
# What a run did that was stored before these options existed.
_EARLIER_OPTIMISER = {"lr_means_axes": "world", "lr_schedule": "exponential", "momentum": 0.9}
_BEFORE_THE_OPTION = _EARLIER_OPTIMISER | dict.fromkeys(("vignetting", "sky", "remove_floaters", "opaque"), False)
_BEFORE_THE_OPTION |= {"depth_from": "off", "capture_rules": 1}
# The first release's defaults, where they differ from today's.
_EARLIER_DEFAULTS = _EARLIER_OPTIMISER | {
    "stereo_seeds": 0.3,
    "lr_means_final": 0.05,
    "lr_colors": 0.02,
    "lr_sh": 1.5e-3,
    "lr_others_final": 0.3,
    "sh_until": 0.3,
    "coarse_until": 0.5,
    "grow_until": 0.6,
}


def with_later_options(stored: Mapping[str, Any]) -> dict[str, Any]:
    """The options that a run has `stored`, and for each that its release lacked, the value that says what it did."""
    return {**_BEFORE_THE_OPTION, **stored}


def recipe_differences(old: Config, new: Config) -> list[str]:
    """A phrase for each option that shapes the result and differs, such as "seed 0 there, 1 here".

    An automatic option that `new` leaves unset accepts what `old` has.
    """
    open_to_any = OPERATIONAL | {name for name in AUTOMATIC if getattr(new, name) is None}
    return [
        f"{name} {getattr(old, name)} there, {getattr(new, name)} here"
        for name in Config.model_fields
        if name not in open_to_any and getattr(old, name) != getattr(new, name)
    ]


def earlier_defaults(stored: Config, given: Config) -> dict[str, Any]:
    """Values for the options that `given` leaves out, if the run `stored` was begun with the first release's defaults.

    The command that began such a run must still continue it.
    """
    unstated = {name: value for name, value in _EARLIER_DEFAULTS.items() if name not in given.model_fields_set}
    return unstated if all(getattr(stored, name) == value for name, value in unstated.items()) else {}


def earlier_rules(stored: Config, given: Config) -> dict[str, Any]:
    """A run goes on reading its capture as it began to, unless `given` says otherwise."""
    is_open = "capture_rules" not in given.model_fields_set and stored.capture_rules != given.capture_rules
    return {"capture_rules": stored.capture_rules} if is_open else {}


def earlier_choices(stored: Config, given: Config, resolve: Callable[[Config, Sizing], Config]) -> dict[str, Any]:
    """`earlier_defaults`, and the first release's length, budget and photo size if only those make `given` `stored`.

    `resolve` fills in a config's open options.
    """
    defaults = earlier_defaults(stored, given) | earlier_rules(stored, given)
    given = given.model_copy(update=defaults)
    if recipe_differences(stored, resolve(given, SIZING)):
        earlier = resolve(given, EARLIER_SIZING)
        if not recipe_differences(stored, earlier):
            return defaults | {name: getattr(earlier, name) for name in ("steps", "max_gaussians", "downscale")}
    return defaults


def as_resumed(stored: Config, wanted: Config) -> Config:
    """`stored`, with those changes to its recipe that `wanted` asks for and that --resume allows."""
    allowed = {name: new for name, new in wanted if _allows(RESUME_RULES[name], getattr(stored, name), new)}
    return stored.model_copy(update=allowed)


def _allows(rule: OnResume, old: Any, new: Any) -> bool:
    if new is None:
        return False
    match rule:
        case OnResume.LOWER:
            return new < (old or 0)
        case OnResume.HIGHER:
            return new > (old or 0)
        case OnResume.MOVED:
            return same_plugin(old, new)
    return False
