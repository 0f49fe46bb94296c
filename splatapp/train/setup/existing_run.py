"""What a run folder holds already, and whether the job at hand may continue it."""

from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from splatapp.capture.images.listing import some_of
from splatapp.config.files import Options, merge_options
from splatapp.config.groups.conditions import AUTOMATIC
from splatapp.config.options import Config
from splatapp.config.resume import as_resumed, earlier_choices, recipe_differences
from splatapp.config.sizing import SIZING, Sizing
from splatapp.core.errors import InputError
from splatapp.core.progress import Warn
from splatapp.parallel.group import Group
from splatapp.runs.checkpoint import Checkpoint
from splatapp.runs.folder import RunFolder
from splatapp.runs.inputs import Input, changed_inputs, doubtful_inputs, init_input
from splatapp.runs.manifest import Manifest
from splatapp.runs.metrics import Metrics
from splatapp.runs.refinement import keep_init, source_name
from splatapp.system.shell import quoted
from splatapp.train.job import Job


@dataclass(frozen=True)
class ExistingRun:
    """All is empty for a new run."""

    inherited: dict[str, Any] = field(default_factory=dict)  # options that take the run's values, not the job's
    metrics: Metrics | None = None  # if it is finished
    manifest: Manifest | None = None  # of the checkpoint to resume from
    checkpoint: Checkpoint | None = None  # on rank 0 alone
    replace: bool = False  # on rank 0 alone: whether it makes way for a new run

    def broadcast(self, group: Group) -> "ExistingRun":
        """Rank 0's findings, on every rank."""
        inherited, metrics, manifest = group.broadcast(
            lambda: (
                {name: str(x) if isinstance(x, Path) else x for name, x in self.inherited.items()},
                self.metrics and self.metrics.model_dump(),
                self.manifest and self.manifest.as_stored(),
            )
        )
        return ExistingRun(
            {name: Path(x) if name == "init" else x for name, x in inherited.items()},
            Metrics.model_validate(metrics) if metrics else None,
            Manifest.model_validate(manifest) if manifest else None,
            self.checkpoint,
            self.replace,
        )


def run_to_replace(folder: RunFolder, job: Job, warn: Warn) -> ExistingRun:
    """For --overwrite. It refuses to replace files that are not ours, and makes safe an `init` that is."""
    if foreign := folder.foreign_files():
        raise _in_the_way(folder, foreign)
    init, source = job.config.init, source_name(folder, job.config.init)
    inherited = {"init": keep_init(folder, init, source, warn)} if init and source else {}
    return ExistingRun(inherited, replace=True)


def find_existing_run(
    folder: RunFolder,
    job: Job,
    fingerprint: str,
    plugins: Mapping[str, Input],
    resolve: Callable[[Config, Sizing], Config],
    inherit: Sequence[str],
    warn: Warn,
) -> ExistingRun:
    """Refuses a run of another capture, or with other options or inputs.

    `resolve` fills in a config's open options. Those named in `inherit` depend on the machine, so they take the
    run's values instead, unless the job gives them.
    """
    if folder.is_empty():
        return ExistingRun()
    foreign = [] if folder.has_progress() else folder.foreign_files()
    if foreign and not (foreign == [folder.config] and _states(folder, resolve(job.config, SIZING))):
        raise _in_the_way(folder, foreign)
    if not folder.config.is_file():
        raise InputError(f"{folder.path}: not empty, and not a run.\n{_way_out(folder)}")
    stored = folder.read_config()
    inherited = {name: getattr(stored, name) for name in inherit if getattr(job.config, name) is None}
    source = source_name(folder, job.config.init)
    if source and stored.init and stored.init.name.startswith(f"init-{source}-"):
        inherited["init"] = stored.init  # this is the command that began a refinement in place
    inherited |= earlier_choices(stored, job.config.model_copy(update=inherited), resolve)
    wanted = resolve(job.config.model_copy(update=inherited), SIZING)
    metrics = folder.read_metrics()
    checkpoint = None if metrics else folder.newest_checkpoint(warn)
    manifest = checkpoint.manifest if checkpoint else None
    record = metrics or manifest
    if record.capture_fingerprint != fingerprint if record else stored.capture != wanted.capture:
        raise InputError(
            f"{folder.path}: this run is of another capture, or the capture has changed.\n{_way_out(folder)}"
        )
    if checkpoint:  # its options are the true ones, in case config.yaml was edited
        stored = merge_options(Options(str(checkpoint.folder), checkpoint.manifest.options))
    inherited |= {name: getattr(stored, name) for name in AUTOMATIC if getattr(job.config, name) is None}
    if job.resuming and not metrics:
        stored = as_resumed(stored, wanted)
    resume = f"splat train --resume {quoted(folder.path)}"
    if differences := recipe_differences(stored, wanted):
        raise InputError(
            f"{folder.path}: this run has other options ({'; '.join(differences)}).\n"
            f"{_way_out(folder)} To continue it as it was: {resume}"
        )
    if record:
        if changed := changed_inputs(folder, plugins if job.resuming else {**plugins, **init_input(wanted.init)}):
            cause = f"{folder.path}: {' and '.join(changed)} changed after this run began."
            if not job.resuming:
                anyway = "" if metrics or job.objects else f" To go on with it all the same: {resume}"
                raise InputError(f"{cause}\n{_way_out(folder)}{anyway}")
            warn(f"{cause} {'Its results are of the earlier code' if metrics else 'It goes on with the new code'}.")
        for text in doubtful_inputs(folder, plugins):
            warn(text)
    return ExistingRun(inherited, metrics, manifest, checkpoint)


def _states(folder: RunFolder, wanted: Config) -> bool:
    """Whether a config.yaml that the user wrote has the whole recipe, so that it can serve as the run's."""
    with suppress(InputError):
        return not recipe_differences(folder.read_config(), wanted)
    return False


def _way_out(folder: RunFolder) -> str:
    if folder.foreign_files():
        return "Choose another --out."
    if folder.is_run():
        return "Choose another --out, or replace it with --overwrite."
    return "Choose another --out, or add --overwrite to train here. None of these files would be touched."


def _in_the_way(folder: RunFolder, foreign: Sequence[Path]) -> InputError:
    names = some_of([str(path.relative_to(folder.path)) for path in foreign])
    return InputError(
        f"{folder.path}: {'' if folder.is_run() else 'not empty, and not a run. '}Training would replace {names}, "
        "which splatapp did not write or which you have changed.\nChoose another --out, or move what is in the way."
    )
