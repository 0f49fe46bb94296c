"""What a run folder holds already, and whether the job at hand may continue it."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any

from splatapp.config.files import Options, merge_options
from splatapp.config.options import Config
from splatapp.config.resume import as_resumed, recipe_differences
from splatapp.core.errors import InputError
from splatapp.core.progress import Warn
from splatapp.parallel.group import Group
from splatapp.runs.checkpoint import Checkpoint
from splatapp.runs.folder import RunFolder
from splatapp.runs.manifest import Manifest
from splatapp.runs.metrics import Metrics
from splatapp.system.shell import quoted
from splatapp.train.job import Job

_WAY_OUT = "Choose another --out, or replace it with --overwrite."


@dataclass(frozen=True)
class ExistingRun:
    """All is empty for a new run."""

    inherited: dict[str, Any] = field(default_factory=dict)  # open options that must keep the run's values
    metrics: Metrics | None = None  # if it is finished
    manifest: Manifest | None = None  # of the checkpoint to resume from
    checkpoint: Checkpoint | None = None  # on rank 0 alone

    def broadcast(self, group: Group) -> "ExistingRun":
        """Rank 0's findings, on every rank."""
        inherited, metrics, manifest = group.broadcast(
            lambda: (
                self.inherited,
                self.metrics and self.metrics.model_dump(),
                self.manifest and self.manifest.as_stored(),
            )
        )
        return ExistingRun(
            inherited,
            Metrics.model_validate(metrics) if metrics else None,
            Manifest.model_validate(manifest) if manifest else None,
            self.checkpoint,
        )


def find_existing_run(
    folder: RunFolder,
    job: Job,
    fingerprint: str,
    resolve: Callable[[Config], Config],
    inherit: Sequence[str],
    warn: Warn,
) -> ExistingRun:
    """Refuses a run of another capture or with other options.

    `resolve` fills in a config's open options. Those named in `inherit` depend on the machine, so they take the
    run's values instead, unless the job gives them.
    """
    if folder.is_empty():
        return ExistingRun()
    if not folder.config.is_file():
        raise InputError(f"{folder.path}: not empty, and not a run.\n{_WAY_OUT}")
    stored = folder.read_config()
    inherited = {name: getattr(stored, name) for name in inherit if getattr(job.config, name) is None}
    wanted = resolve(job.config.model_copy(update=inherited))
    metrics = folder.read_metrics()
    checkpoint = None if metrics else folder.newest_checkpoint(warn)
    manifest = checkpoint.manifest if checkpoint else None
    record = metrics or manifest
    if record.capture_fingerprint != fingerprint if record else stored.capture != wanted.capture:
        raise InputError(f"{folder.path}: this run is of another capture, or the capture has changed.\n{_WAY_OUT}")
    if checkpoint:  # its options are the true ones, in case config.yaml was edited
        stored = merge_options(Options(str(checkpoint.folder), checkpoint.manifest.options))
    if job.resuming and not metrics:
        stored = as_resumed(stored, wanted)
    if differences := recipe_differences(stored, wanted):
        raise InputError(
            f"{folder.path}: this run has other options ({'; '.join(differences)}).\n"
            f"{_WAY_OUT} To continue it as it was: splat train --resume {quoted(folder.path)}"
        )
    return ExistingRun(inherited, metrics, manifest, checkpoint)
