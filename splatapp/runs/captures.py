"""Opens the capture that a run was trained on."""

from pathlib import Path

from splatapp.capture.capture import Capture
from splatapp.config.options import Config
from splatapp.core.errors import InputError
from splatapp.runs.load import run_of
from splatapp.runs.subject_masks import open_run_capture


def capture_of(source: Path, moved: Path | None) -> tuple[Capture, Config]:
    """With the run's config. `moved` is where the user says that the capture is now."""
    if not (source.is_dir() and (run := run_of(source))):
        raise InputError(f"{source}: this is not in a run, so it does not say where its photos were taken.")
    config = run.read_config()
    if not ((path := moved or config.capture) and path.exists()):
        raise InputError(f"{path}: the capture is not there. If it has moved, name it with --capture.")
    capture = open_run_capture(run, path, config)
    if capture.fingerprint != run.capture_fingerprint():
        raise InputError(f"{path}: not the capture that this run was trained on. Name that one with --capture.")
    return capture, config
