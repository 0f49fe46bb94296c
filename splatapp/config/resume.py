"""Which options may differ when a run is resumed."""

from splatapp.config.options import Config, same_plugin

_NAMES = list(Config.model_fields)
OPERATIONAL = frozenset(["capture", *_NAMES[_NAMES.index("device") :]])


def recipe_differences(old: Config, new: Config) -> list[str]:
    """The options that differ and that shape the result."""
    return [
        f"{name} {getattr(old, name)} there, {getattr(new, name)} here"
        for name in Config.model_fields
        if name not in OPERATIONAL and getattr(old, name) != getattr(new, name)
    ]


def as_resumed(stored: Config, wanted: Config) -> Config:
    """With --resume, a run may go on with fewer Gaussians or smaller photos, and its plugins may have moved."""
    moved = [key for key in ("loss", "strategy") if same_plugin(getattr(stored, key), getattr(wanted, key))]
    lighter = {
        "max_gaussians": min(stored.max_gaussians or 0, wanted.max_gaussians or 0),
        "downscale": max(stored.downscale or 1, wanted.downscale or 1),
    }
    return stored.model_copy(update=lighter | wanted.model_dump(include=set(moved)))
