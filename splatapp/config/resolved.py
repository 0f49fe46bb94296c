"""A config in which the capture and the device have filled in every unset option that shapes the result."""

from copy import deepcopy
from pathlib import Path
from typing import Any

from pydantic import ConfigDict

from splatapp.config.options import Config
from splatapp.config.value_types import Number, Whole


def _as_declared(name: str) -> Any:
    """Pydantic drops the limits and the help of a field that a subclass annotates again, unless they are repeated."""
    return deepcopy(Config.model_fields[name])


class ResolvedConfig(Config):
    """The options below can no longer be None.

    `steps` and `save_every` can still be None when `time_limit` ends the run, `save_every` also on a GPU, and `holdout`
    when the capture has its own split.
    """

    model_config = ConfigDict(validate_default=True)  # so that leaving one out is refused too

    capture: Path = _as_declared("capture")
    max_gaussians: Whole = _as_declared("max_gaussians")
    downscale: Number = _as_declared("downscale")
    batch_size: Whole = _as_declared("batch_size")
    prune_opacity: Number = _as_declared("prune_opacity")
