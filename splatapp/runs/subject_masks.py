"""The masks that a run with `isolate` keeps: subject-masks/PHOTO.png, and subject-masks/hidden/PHOTO.png."""

import shutil
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

import numpy as np
from pydantic import BaseModel

from splatapp.capture.capture import Capture, open_capture
from splatapp.capture.images.cutouts import Cutout, encoded
from splatapp.capture.images.masks import Mask, mask_orientation, read_mask
from splatapp.capture.views import View
from splatapp.config.options import Config
from splatapp.core.errors import InputError
from splatapp.runs.folder import RunFolder
from splatapp.system.atomic import PARTIAL_SUFFIX

_RECORD, _HIDDEN = "subject.json", "hidden"


class Request(BaseModel):
    """What the masks were made for. They serve again, with any edits, while it stays the same."""

    capture_fingerprint: str
    subject: str | None


def stored_request(folder: RunFolder) -> Request | None:
    with suppress(OSError, ValueError):
        return Request.model_validate_json((folder.subject_masks / _RECORD).read_bytes())
    return None


def write_cutouts(folder: RunFolder, request: Request, views: Sequence[View], cutouts: Sequence[Cutout]) -> Path | None:
    """They appear whole or not at all. Earlier ones may have been edited, so this returns where they were moved."""
    final, kept = folder.subject_masks, None
    partial = final.with_name(final.name + PARTIAL_SUFFIX)
    shutil.rmtree(partial, ignore_errors=True)
    for view, cutout in zip(views, cutouts, strict=True):
        for path, content in zip(_paths(partial, view), cutout, strict=True):
            if content:
                path.parent.mkdir(parents=True, exist_ok=True)
                path.write_bytes(content)
    (partial / _RECORD).write_text(request.model_dump_json(indent=2) + "\n", encoding="utf-8")
    if final.exists():
        names = (final.with_name(f"{final.name}.kept-{number}") for number in range(1, 10**6))
        kept = final.rename(next(name for name in names if not name.exists()))
    partial.rename(final)
    return kept


def read_cutout(folder: RunFolder, view: View) -> Cutout:
    """The files may have been saved again by an image editor, in any of the forms that a capture's masks take."""
    subject, hidden = _paths(folder.subject_masks, view)
    if not subject.is_file():
        raise InputError(f"{subject}: the mask is missing. Put it back, or delete its folder to have all made again.")

    def grey(path: Path) -> bytes:
        mask_orientation(path, (view.camera.width, view.camera.height), 1)  # refuses another shape
        return encoded(np.asarray(read_mask(Mask(path))))

    return Cutout(grey(subject), grey(hidden) if hidden.is_file() else b"")


def with_cutouts(capture: Capture, cutouts: Sequence[Cutout]) -> Capture:
    return replace(capture, views=tuple(replace(x, cutout=y) for x, y in zip(capture.views, cutouts, strict=True)))


def open_run_capture(folder: RunFolder | None, path: Path, config: Config) -> Capture:
    """The capture as a run trained on it, which is cut out if the run isolated its subject."""
    capture = open_capture(path, config, prepare=False)
    if not (folder and config.isolate):
        return capture
    if (request := stored_request(folder)) and request.subject != config.subject:
        raise InputError(
            f"{folder.subject_masks}: these are of another subject, from a run that did not start.\n"
            "Put back the run's own, from subject-masks.kept-N."
        )
    return with_cutouts(capture, [read_cutout(folder, view) for view in capture.views])


def _paths(masks: Path, view: View) -> tuple[Path, Path]:
    return masks / f"{view.name}.png", masks / _HIDDEN / f"{view.name}.png"
