"""What a run folder holds already, and whether the job at hand may continue it."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

from splatapp.capture.capture import Capture
from splatapp.core.config import Config, recipe_differences, same_plugin
from splatapp.core.config_file import Options, merge_options
from splatapp.core.errors import InputError
from splatapp.core.progress import Warn
from splatapp.formats.checkpoint import Checkpoint
from splatapp.train.run_folder import RunFolder

_WAY_OUT = "Choose another --out, or replace it with --overwrite."


@dataclass(frozen=True)
class Earlier:
    settled: dict[str, Any] = field(default_factory=dict)  # open options that this machine might choose otherwise
    metrics: dict[str, Any] | None = None
    checkpoint: Checkpoint | None = None

    def shared(self) -> tuple[Any, Any, Any]:
        return self.settled, self.metrics, self.checkpoint and self.checkpoint.state


def look_at(
    folder: RunFolder,
    config: Config,
    capture: Capture,
    resolve: Callable[[Config], Config],
    settle: tuple[str, ...],
    resuming: bool,
    warn: Warn,
) -> Earlier:
    """The options named in `settle` keep the run's values, unless `config` gives them."""
    if folder.is_empty():
        return Earlier()
    if not folder.config.is_file():
        raise InputError(f"{folder.path}: not empty, and not a run.\n{_WAY_OUT}")
    stored = folder.read_config()
    settled = {name: getattr(stored, name) for name in settle if getattr(config, name) is None}
    wanted = resolve(config.model_copy(update=settled))
    metrics = folder.finished_metrics()
    checkpoint = None if metrics else folder.newest_checkpoint(warn)
    record = metrics or (checkpoint.state if checkpoint else None)
    if record["capture_fingerprint"] != capture.fingerprint if record else stored.capture != wanted.capture:
        raise InputError(f"{folder.path}: this run is of another capture, or the capture has changed.\n{_WAY_OUT}")
    if checkpoint:  # it has the last word, in case config.yaml was edited
        stored = merge_options(Options(str(checkpoint.folder), checkpoint.state["config"]))
    if resuming and not metrics:
        stored = _as_resumed(stored, wanted)
    if differences := recipe_differences(stored, wanted):
        raise InputError(
            f"{folder.path}: this run has other options ({'; '.join(differences)}).\n"
            f"{_WAY_OUT} To continue it as it was: splat train --resume {folder.path}"
        )
    return Earlier(settled, metrics, checkpoint)


def _as_resumed(stored: Config, wanted: Config) -> Config:
    """With --resume, a run may go on with fewer Gaussians or smaller photos, and its plugins may have moved."""
    moved = [key for key in ("loss", "strategy") if same_plugin(getattr(stored, key), getattr(wanted, key))]
    lighter = {
        "max_gaussians": min(stored.max_gaussians or 0, wanted.max_gaussians or 0),
        "downscale": max(stored.downscale or 1, wanted.downscale or 1),
    }
    return stored.model_copy(update=lighter | wanted.model_dump(include=set(moved)))
