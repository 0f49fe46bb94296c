"""Opens what a path holds as a model: a run, a checkpoint, a snapshot or a splat file. It runs no user code."""

from collections.abc import Iterable, Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import torch

from splatapp.core.camera import Camera
from splatapp.core.coordinates import Coordinates
from splatapp.core.errors import InputError
from splatapp.core.framing import up_from_cameras
from splatapp.core.gaussians import from_table
from splatapp.core.model import Model, Viewpoint
from splatapp.core.progress import Warn
from splatapp.formats import snapshots
from splatapp.formats.checkpoint import Checkpoint, open_checkpoint
from splatapp.formats.splat_files import read_splat_file
from splatapp.train.run_folder import RunFolder
from splatapp.train.shard import stored_table


def open_model(path: Path, warn: Warn) -> Model:
    if not path.exists():
        raise InputError(f"{path}: no such file or folder. Give a run folder or a splat file.")
    if path.is_file():
        return snapshots.read_snapshot(path) if path.suffix == snapshots.SUFFIX else read_splat_file(path, warn)
    if (path / "manifest.json").exists() or path.parent.name == "checkpoints":
        return checkpoint_model(open_checkpoint(path))
    folder = RunFolder(path)
    if not (folder.config.exists() or folder.checkpoints.exists() or folder.splats.exists()):
        raise InputError(f"{path}: this folder is not a run or a checkpoint. Train one: splat train CAPTURE")
    try:
        checkpoint = folder.newest_checkpoint(warn)
    except InputError as error:
        if not folder.splats.is_file():
            raise
        warn(f"{str(error).splitlines()[0]} Using {folder.splats.name} instead.")
        checkpoint = None
    if checkpoint and (checkpoint.state["counters"]["ties"] or not folder.splats.is_file()):
        return checkpoint_model(checkpoint)
    if not folder.splats.is_file():
        raise InputError(f"{path}: this run has no checkpoint yet.")
    model = read_splat_file(folder.splats, warn)  # the last checkpoint is gone, and this is newer than the others
    return placed(model, checkpoint.state["views"]) if checkpoint else model


def run_of(path: Path) -> RunFolder | None:
    """The run that `path` is, or that it is a checkpoint, a snapshot or the splats.ply of."""
    path = path.resolve()
    if path.parent.name in ("checkpoints", "snapshots"):
        path = path.parents[1]
    elif path.name == "splats.ply":
        path = path.parent
    return RunFolder(path) if RunFolder(path).config.is_file() else None


def checkpoint_model(checkpoint: Checkpoint) -> Model:
    state = checkpoint.state
    source = Coordinates(tuple(state["coordinates"]["centre"]), state["coordinates"]["unit"])
    target = source.for_files()
    parts = [
        (target.table(stored_table(part), source), part["degrees"].clone(), part["visibilities"].clone())
        for part in checkpoint.read_parts()
    ]
    table, degrees, visibilities = (torch.cat(column) for column in zip(*parts, strict=True))
    x, y, z = target.centre
    model = Model(
        gaussians=from_table(table),
        origin=(x, y, z),
        antialiased=state["config"]["antialiased"],
        degrees=degrees,
        visibilities=visibilities,
    )
    return placed(model, state["views"])


def placed(model: Model, views: Iterable[Mapping[str, Any]]) -> Model:
    """With the cameras that a checkpoint describes, which are in the capture's coordinates."""
    coordinates, viewpoints = Coordinates(model.origin), []
    for view in views:
        lens = {name: view[name] for name in ("fx", "fy", "cx", "cy", "width", "height")}
        camera = coordinates.camera(Camera(viewmat=np.array(view["viewmat"]), **lens))
        viewpoints.append(Viewpoint(name=view["name"], camera=camera, held_out=view["held_out"]))
    return replace(model, views=tuple(viewpoints), up=up_from_cameras([view.camera for view in viewpoints]))
