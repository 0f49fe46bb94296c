"""Gives every rank the subject's masks, which rank 0 makes or finds in the run's folder."""

import base64

import torch

from splatapp.capture.capture import Capture
from splatapp.capture.images.cutouts import Cutout
from splatapp.core.progress import Progress, Warn
from splatapp.parallel.group import Group
from splatapp.runs.folder import RunFolder
from splatapp.runs.subject_masks import Request, read_cutout, stored_request, with_cutouts, write_cutouts
from splatapp.train.isolate.masks import make_cutouts
from splatapp.train.plan import Plan


def isolated(
    capture: Capture, plan: Plan, folder: RunFolder, group: Group, device: torch.device, progress: Progress, warn: Warn
) -> Capture:
    """It is a collective."""
    request = Request(capture_fingerprint=capture.fingerprint, subject=plan.config.subject)

    def keeping_in_touch(label: str, done: int, total: int) -> None:
        progress(label, done, total)
        group.broadcast(lambda: None)  # or the others would time out

    def as_text() -> list[list[str]]:
        if stored_request(folder) != request:
            cutouts = make_cutouts(capture, plan, device, keeping_in_touch, warn)
            if kept := write_cutouts(folder, request, capture.views, cutouts):
                warn(f"{folder.subject_masks} held other masks, which are kept as {kept.name}.")
        return [[base64.b64encode(png).decode() for png in read_cutout(folder, view)] for view in capture.views]

    while (texts := group.broadcast(as_text)) is None:
        pass
    return with_cutouts(capture, [Cutout(*map(base64.b64decode, pair)) for pair in texts])
