"""What a run folder holds already, and whether the job at hand may continue it."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

from splatapp.capture.capture import Capture
from splatapp.config.files import Options, merge_options
from splatapp.config.options import Config
from splatapp.config.resume import as_resumed, recipe_differences
from splatapp.core.errors import InputError
from splatapp.core.progress import Warn
from splatapp.runs.checkpoint import Checkpoint
from splatapp.runs.folder import RunFolder

_WAY_OUT = "Choose another --out, or replace it with --overwrite."


@dataclass(frozen=True)
class Earlier:
    settled: dict[str, Any] = field(default_factory=dict)  # open options that this machine might choose otherwise
    metrics: dict[str, Any] | None = None
    checkpoint: Checkpoint | None = None

    def shared(self) -> tuple[Any, Any, Any]:
        return self.settled, self.metrics, self.checkpoint and self.checkpoint.manifest.as_stored()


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
    metrics = (found := folder.read_metrics()) and found.model_dump()
    checkpoint = None if metrics else folder.newest_checkpoint(warn)
    record = metrics or (checkpoint.manifest.as_stored() if checkpoint else None)
    if record["capture_fingerprint"] != capture.fingerprint if record else stored.capture != wanted.capture:
        raise InputError(f"{folder.path}: this run is of another capture, or the capture has changed.\n{_WAY_OUT}")
    if checkpoint:  # it has the last word, in case config.yaml was edited
        stored = merge_options(Options(str(checkpoint.folder), checkpoint.manifest.options))
    if resuming and not metrics:
        stored = as_resumed(stored, wanted)
    if differences := recipe_differences(stored, wanted):
        raise InputError(
            f"{folder.path}: this run has other options ({'; '.join(differences)}).\n"
            f"{_WAY_OUT} To continue it as it was: splat train --resume {folder.path}"
        )
    return Earlier(settled, metrics, checkpoint)
