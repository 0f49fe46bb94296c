"""The public calls that reach through the layers. Like the command line, they only assemble them."""

import signal
import warnings
from collections.abc import Callable
from dataclasses import dataclass, field
from os import PathLike
from pathlib import Path
from typing import Any

import numpy as np
from torch import Tensor

from splatapp.capture.capture import View, open_capture
from splatapp.capture.images.loader import load_photos
from splatapp.capture.split import split_views
from splatapp.config.files import Options, keyword_options, merge_options, read_options
from splatapp.config.layers import NESTED
from splatapp.config.options import Config
from splatapp.core.camera import downscaled
from splatapp.core.control import ControlFlags
from splatapp.core.errors import InputError
from splatapp.core.model import Model, Viewpoint
from splatapp.experiments.recorder import Recorder
from splatapp.export.saved.opening import open_edited
from splatapp.parallel.environment import placement_from_environment
from splatapp.parallel.group import joined_group
from splatapp.render.scoring import scoring_background
from splatapp.system.interrupts import saving_on_signals
from splatapp.train.events import Event, Finished, Note, Stepped
from splatapp.train.job import Job
from splatapp.train.plugin_code import training_with
from splatapp.train.plugins import object_options
from splatapp.train.run import run_job

AnyPath = str | PathLike[str]


@dataclass(frozen=True, eq=False, kw_only=True)
class Capture:
    """Posed photos, undistorted, in the capture's own coordinates."""

    path: Path
    views: tuple[Viewpoint, ...] = field(repr=False)  # sorted by name; the faces of wide photos, by direction first
    points: np.ndarray = field(repr=False)  # [P, 3] float64
    colors: np.ndarray = field(repr=False)  # [P, 3] uint8
    _sources: dict[str, View] = field(repr=False)
    _config: Config = field(repr=False)

    def photo(self, view: Viewpoint) -> Tensor:  # [H, W, 3] float32 from 0 to 1
        """The photo of one of `views`, or of a view of a model trained on them, at the size of its camera."""
        if view.name not in self._sources:
            raise InputError(f"{self.path}: there is no photo {view.name!r}.")
        (photo,) = load_photos([self._sources[view.name]], [view.camera], 1)
        return photo.over(scoring_background(self._config, photo)).permute(1, 2, 0) / 255


@dataclass(frozen=True, kw_only=True)
class Step:
    """What a training callback is told."""

    number: int  # steps done
    progress: float  # the fraction of the run that is done
    loss: float
    gaussians: int
    _control: ControlFlags = field(repr=False)

    def stop(self) -> None:
        """Save and stop within a few steps. The same call to `train_scene` resumes."""
        self._control.stop_signal = signal.SIGTERM


def load_capture(path: AnyPath, **options: Any) -> Capture:
    """Open anything that `splat train` takes. `options` are a config's, such as `downscale` or `holdout`."""
    config = merge_options(keyword_options("load_capture", options))
    found = open_capture(Path(path).expanduser().absolute(), config)
    for warning in found.warnings:
        _warn(warning)
    held_out = set(split_views(config.holdout, found)[1])
    views = tuple(
        Viewpoint(name=view.name, camera=downscaled(view.camera, config.downscale or 1), held_out=number in held_out)
        for number, view in enumerate(found.views)
    )
    sources = {view.name: view for view in found.views}
    return Capture(
        path=found.root, views=views, points=found.points, colors=found.colors, _sources=sources, _config=config
    )


def load_model(path: AnyPath, *, edits: bool = True) -> Model:
    """Open a run, a checkpoint or a splat file. No code that a run's config names is imported.

    Edits that were saved with it are applied, with a warning, unless `edits` is false.
    """
    opened = open_edited(Path(path).expanduser(), _warn, use_edits=edits)
    if opened.note:
        _warn(f"{opened.note} edits=False ignores them.")
    return opened.model


def train_scene(
    capture: AnyPath | Capture | None = None,
    *,
    out: AnyPath,
    config: AnyPath | None = None,
    callback: Callable[[Step], object] | None = None,
    overwrite: bool = False,
    **options: Any,
) -> dict[str, Any] | None:
    """Do what `splat train` does. `options` win over the `config` file, and `callback` is called after each step.

    `loss` and `strategy` may be objects, as well as names of the form `file.py:Name`.
    Returns the content of metrics.json, or None if the callback stopped the run.
    """
    layers = [read_options(Path(config).expanduser())] if config else []
    if isinstance(capture, Capture):
        layers.append(Options("load_capture", capture._config.model_dump(exclude_unset=True)))
        capture = capture.path
    if capture is not None:
        options["capture"] = capture
    objects = {kind: x for kind in NESTED.values() if not isinstance(x := options.get(kind), str | PathLike | None)}
    for kind, instance in objects.items():
        if options.get(f"{kind}_options"):
            raise InputError(f"{kind}_options are for a class that is named by its file. This {kind} is made already.")
        layers.append(Options("train_scene", {f"{kind}_options": None}))  # those of the config file do not apply
        options |= object_options(kind, instance)
    merged, placement = merge_options(*layers, keyword_options("train_scene", options)), placement_from_environment()
    if merged.capture is None:
        raise InputError("no capture is given, as an argument or in the config.")
    if merged.ranks not in (None, placement.size if placement else 1):
        raise InputError(f"train_scene starts no processes. For {merged.ranks} ranks, run this script with torchrun.")
    job = Job(config=merged, out=Path(out).expanduser(), overwrite=overwrite, objects=objects)
    control, metrics = ControlFlags(), None

    def listen(event: Event) -> None:
        nonlocal metrics
        if group.rank == 0:
            recorder(event)
        match event:
            case Note(text, warning=True) if group.rank == 0:
                _warn(text)
            case Stepped(number, progress, loss, gaussians) if callback:
                callback(Step(number=number, progress=progress, loss=loss, gaussians=gaussians, _control=control))
            case Finished():
                metrics = event.metrics.model_dump()

    with (
        saving_on_signals(control),  # outermost, so that no rank ends before all have saved
        joined_group(placement, merged.timeout_seconds, keep=True) as group,
        Recorder(job.out, _warn) as recorder,
        training_with(objects.get("loss")),
        training_with(objects.get("strategy")),
    ):
        # The ending cannot be stopped, so a Ctrl-C during it is only recorded.
        if signal.SIGINT in (run_job(job, group, listen, control), control.stop_signal):
            raise KeyboardInterrupt
    return metrics


def _warn(text: str) -> None:
    warnings.warn(text, stacklevel=2)
