"""Opens what a path holds as a model: a run, a checkpoint, a snapshot or a splat file. It runs no user code."""

from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from splatapp.core.coordinates import Coordinates
from splatapp.core.errors import InputError
from splatapp.core.faces import cameras_as_held
from splatapp.core.framing import up_from_cameras
from splatapp.core.gaussians import from_params
from splatapp.core.model import Model, Viewpoint, concatenated
from splatapp.core.params import MEANS
from splatapp.core.progress import Warn
from splatapp.formats import snapshots
from splatapp.formats.checkpoint import MANIFEST
from splatapp.formats.splat_files import is_sog_folder, read_splat_file
from splatapp.runs.checkpoint import Checkpoint, read_checkpoint
from splatapp.runs.folder import RunFolder
from splatapp.runs.manifest import Phase, ViewRecord


def open_model(path: Path, warn: Warn) -> Model:
    if not path.exists():
        raise InputError(f"{path}: no such file or folder. Give a run folder or a splat file.")
    if path.is_file() or is_sog_folder(path):
        return snapshots.read_snapshot(path) if path.suffix == snapshots.SUFFIX else read_splat_file(path, warn)
    if (path / MANIFEST).exists() or path.parent.name == "checkpoints":
        return checkpoint_model(read_checkpoint(path))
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
    if checkpoint and _is_the_model(checkpoint, folder):
        return checkpoint_model(checkpoint)
    if not folder.splats.is_file():
        raise InputError(f"{path}: this run has no checkpoint yet.")
    model = read_splat_file(folder.splats, warn)  # the last checkpoint is gone, and this is newer than the others
    return with_views(model, checkpoint.manifest.refined_views()) if checkpoint else model


def checkpoint_of(path: Path, warn: Warn) -> Checkpoint | None:
    """The one that `open_model` would read, if it would read one."""
    with suppress(InputError, OSError):  # `open_model` says what is wrong.
        if (path / MANIFEST).exists():
            return read_checkpoint(path)
        if path.is_dir() and (checkpoint := (folder := RunFolder(path)).newest_checkpoint(warn)):
            return checkpoint if _is_the_model(checkpoint, folder) else None
    return None


def _is_the_model(checkpoint: Checkpoint, folder: RunFolder) -> bool:
    return checkpoint.manifest.phase == Phase.SURVEYED or not folder.splats.is_file() or folder.splats_are_init()


def run_of(path: Path) -> RunFolder | None:
    """The run that `path` is, or that it is a checkpoint, a snapshot or the splats.ply of."""
    path = path.resolve()
    if path.parent.name in ("checkpoints", "snapshots"):
        path = path.parents[1]
    elif path.name == "splats.ply":
        path = path.parent
    return RunFolder(path) if RunFolder(path).config.is_file() else None


def checkpoint_chunks(checkpoint: Checkpoint) -> Iterator[Model]:
    """The model in pieces of bounded size, in the coordinates of its splats.ply. The pieces have no views."""
    source, sky_from = checkpoint.manifest.coordinates, checkpoint.manifest.sky_from
    target = source.for_files()
    x, y, z = target.centre
    for part in checkpoint.read_parts():
        yield Model(
            gaussians=from_params(target.params(part["params"], source)),
            origin=(x, y, z),
            antialiased=checkpoint.manifest.antialiased,
            degrees=part["view_degrees"].clone(),  # a copy lets go of the part's other bytes
            visibilities=part["visibilities"].clone(),
            sky=None if sky_from is None else part["params"][:, MEANS].norm(dim=1) >= sky_from,
        )


def checkpoint_model(checkpoint: Checkpoint) -> Model:
    return with_views(concatenated(list(checkpoint_chunks(checkpoint))), checkpoint.manifest.refined_views())


def with_views(model: Model, views: Iterable[ViewRecord]) -> Model:
    """`model` with a run's cameras, moved into its coordinates, and with the up direction that they show."""
    moved = viewpoints(views, model.origin)
    return replace(model, views=moved, up=up_from_cameras(cameras_as_held(moved)))


def viewpoints(views: Iterable[ViewRecord], origin: tuple[float, ...]) -> tuple[Viewpoint, ...]:
    """A run's cameras, in the capture's coordinates less `origin`."""
    coordinates = Coordinates(origin)
    return tuple(
        Viewpoint(name=view.name, camera=coordinates.camera(view.camera()), held_out=view.held_out, look=view.look)
        for view in views
    )
