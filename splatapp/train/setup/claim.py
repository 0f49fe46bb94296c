"""Makes a folder the new or resumed run's: writes its config and inputs, and removes the run that it replaces."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager

from splatapp.config.options import Config
from splatapp.config.resume import recipe_differences
from splatapp.core.errors import InputError
from splatapp.core.progress import Warn
from splatapp.runs.folder import RunFolder
from splatapp.runs.inputs import Input, init_input, record_inputs
from splatapp.runs.ownership import is_stored_config, set_aside
from splatapp.train.setup.existing_run import ExistingRun


@contextmanager
def claiming(
    folder: RunFolder, config: Config, fingerprint: str, plugins: Mapping[str, Input], existing: ExistingRun, warn: Warn
) -> Iterator[None]:
    """Writes config.yaml, before or after the block that loads the run.

    A new run's is written first, so that it can be resumed if it is killed while loading. An earlier run is replaced
    only afterwards, when the new one is known to start.
    """
    if is_new := folder.is_empty():
        folder.write_config(config)
    try:
        yield
    except InputError:
        if is_new and not folder.subject_masks.exists():  # or the folder would be neither empty nor a run
            folder.config.unlink()
        raise
    if not is_new and (existing.replace or _is_outdated(folder, config)):
        if copy := folder.keep_edited_config():
            warn(f"{folder.config} may hold changes of yours, so it is kept as {copy.name}.")
        if existing.replace and folder.edits.is_file() and folder.capture_fingerprint() != fingerprint:
            warn(f"{folder.edits} is of another capture, so it is set aside as {set_aside(folder.edits).name}.")
            folder.edits.unlink()
        if existing.replace:
            folder.clear(leaving=config.init if "init" in existing.inherited else None)
        folder.write_config(config)
    for copy in folder.kept_inits() if existing.replace else ():
        if config.init is None or copy.name != config.init.resolve().name:
            copy.unlink()
    counters = existing.manifest and existing.manifest.counters
    record_inputs(
        folder, plugins if counters else {**plugins, **init_input(config.init)}, counters.step if counters else 0
    )


def _is_outdated(folder: RunFolder, config: Config) -> bool:
    """A config that the user wrote is left as it is. Checkpoints hold the options too."""
    stored = folder.read_config()
    differs = config.capture != stored.capture or bool(recipe_differences(stored, config))
    return differs and is_stored_config(folder.config)
