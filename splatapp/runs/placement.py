"""Keeps what a command writes out of the capture that it reads."""

from collections.abc import Iterable
from pathlib import Path

from splatapp.core.errors import InputError
from splatapp.runs.folder import RunFolder
from splatapp.system.folders import is_inside


def refuse_inside_capture(out: Path, capture: Path | None, run: RunFolder | None = None) -> None:
    """`run` is the run that the command reads. One that lies in its capture, as older ones may, lifts the rule."""
    folder = _folder_holding(out, capture)
    if folder and not (run and is_inside(run.path, folder)):
        raise InputError(
            f"{out}: this is inside the capture, which is never written to.\nChoose a place outside {folder}."
        )


def outside_captures(default: Path, captures: Iterable[Path | None]) -> Path:
    """A relative default output, moved beside any capture that it would be made in. One that exists stays."""
    chosen = default
    for capture in () if default.exists() else captures:
        if folder := _folder_holding(chosen, capture):
            chosen = folder.resolve().parent / default
    return chosen


def _folder_holding(path: Path, capture: Path | None) -> Path | None:
    """The capture's folder, if `path` is in it. A transforms.json stands for its folder, and a video for itself."""
    if capture is None:
        return None
    folder = capture.parent if capture.suffix.lower() == ".json" and capture.is_file() else capture
    return folder if folder.is_dir() and is_inside(path, folder) else None
