"""Opens what `splat eval` scores: a model, and the held-out photos that its renders are compared with."""

from dataclasses import dataclass, replace
from pathlib import Path

from splatapp.capture.capture import Capture, View
from splatapp.capture.split import split_views
from splatapp.config.files import Options, merge_options
from splatapp.config.groups.inputs import CaptureOptions, PhotoOptions
from splatapp.config.layers import stack_options
from splatapp.config.options import Config
from splatapp.core.camera import downscaled
from splatapp.core.errors import InputError
from splatapp.core.model import Model
from splatapp.core.progress import Warn
from splatapp.runs.load import open_model, run_of
from splatapp.runs.subject_masks import open_run_capture

# A run is scored with its own values of these options. Its device and threads are not reused.
_FROM_THE_RUN = (*CaptureOptions.model_fields, *PhotoOptions.model_fields, "isolate", "subject")
_SETTABLE = (*_FROM_THE_RUN, "antialiased", "device", "threads")


@dataclass(frozen=True)
class Subject:
    """A model, and the views to score it on."""

    source: Path  # the run folder, checkpoint or splat file that the model came from
    model: Model
    config: Config
    capture: Capture
    views: list[View]

    @property
    def smallest_side(self) -> int:
        """The shortest side of any view, in pixels at the size at which it is scored."""
        cameras = [downscaled(view.camera, self.config.downscale or 1) for view in self.views]
        return min(min(camera.width, camera.height) for camera in cameras)


def open_subject(source: Path, layers: list[Options], warn: Warn) -> Subject:
    """Opens a run, a checkpoint or a splat file, with its capture.

    A run, or a file inside one, is scored on the capture, photo size and split that it was trained with. Any other
    file is scored on full-size photos. Options in `layers` override both.
    """
    run = run_of(source)
    stored = run.read_config().model_dump(include=set(_FROM_THE_RUN)) if run else {}
    config, given = merge_options(Options(str(source), stored), *layers), stack_options(*layers)
    for key in given.values:
        if key not in _SETTABLE:
            raise InputError(f"{given.places[key]}: {key} has no effect on scores. These do: {', '.join(_SETTABLE)}.")
    model = open_model(source, warn)
    if "antialiased" in given.values:
        model = replace(model, antialiased=config.antialiased)
    if config.capture is None:
        raise InputError(f"{source}: a splat file does not say which photos it shows. Give them with --capture.")
    if "capture" not in given.values and not config.capture.exists():
        raise InputError(f"{config.capture}: the run's capture is no longer here. Say where it is with --capture.")
    capture = open_run_capture(run, config.capture, config)
    for text in capture.warnings:
        warn(text)
    views = [capture.views[view] for view in split_views(config.holdout, capture)[1]]
    if not views:
        raise InputError(f"{source}: holdout is 0, so no photo is held out. To score every 8th anyway: --holdout 8")

    metrics = run and run.metrics_if_intact()
    if metrics and metrics.capture_fingerprint != capture.fingerprint:
        warn(f"{config.capture}: this is not the capture that the run was trained on, or it has changed.")
    held_out_then = split_views(stored["holdout"], capture)[1] if run else range(len(capture.views))
    unseen = {capture.views[view].name for view in held_out_then}
    if seen := sum(view.name not in unseen for view in views):
        warn(f"{seen} of these {len(views)} photos were trained on, so the scores flatter the model.")
    return Subject(source, model, config, capture, views)
