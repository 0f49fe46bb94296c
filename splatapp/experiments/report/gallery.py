"""The report's best and worst held-out views, as pictures that the page holds itself."""

import base64
import io
from dataclasses import dataclass

import numpy as np
from PIL import Image

from splatapp.capture.capture import open_capture
from splatapp.core.errors import InputError
from splatapp.core.model import Model
from splatapp.core.progress import Warn
from splatapp.experiments.scoring.pictures import Pair, as_image, draw_pairs
from splatapp.render.choose import choose_engine
from splatapp.render.renderer import Renderer
from splatapp.runs.finished import FinishedRun
from splatapp.runs.metrics import ViewScore

FULL_ERROR = 0.25  # the error that gets the brightest colour
ERROR_COLORS = ((12, 10, 30), (86, 30, 120), (200, 62, 96), (250, 150, 50), (255, 248, 190))
_LONGEST_SIDE = 900


@dataclass(frozen=True)
class Exhibit:
    rank: str
    score: ViewScore
    pictures: dict[str, str]  # data URLs, by caption


def exhibits(run: FinishedRun, model: Model, warn: Warn) -> list[Exhibit]:
    ranked = sorted(run.metrics.views, key=lambda view: -view.psnr)
    chosen = {0: "Best" if len(ranked) > 1 else "Held out"}
    chosen |= {len(ranked) // 2: "Median"} if len(ranked) > 2 else {}
    chosen |= {len(ranked) - 1: "Worst"} if len(ranked) > 1 else {}
    if run.config.capture is None:
        raise InputError(f"{run.folder.config}: it names no capture.")
    capture = open_capture(run.config.capture, run.config, prepare=False)
    if capture.fingerprint != run.metrics.capture_fingerprint:
        raise InputError(f"{capture.root}: the capture has changed since this run.")
    views = {view.name: view for view in capture.views}
    renderer = Renderer(model, choose_engine("cpu" if run.metrics.device == "cpu" else "auto", warn))
    pairs = draw_pairs(renderer, [views[ranked[place].name] for place in chosen], run.config)
    return [
        Exhibit(rank, ranked[place], _pictures(pair)) for (place, rank), pair in zip(chosen.items(), pairs, strict=True)
    ]


def _pictures(pair: Pair) -> dict[str, str]:
    truth = pair.truth
    error = as_image(((pair.judged - truth).abs().mean(0, keepdim=True) / FULL_ERROR).clamp(max=1).expand(3, -1, -1))
    stops = np.linspace(0, 255, len(ERROR_COLORS))
    ramp = [round(x) for channel in zip(*ERROR_COLORS, strict=True) for x in np.interp(range(256), stops, channel)]
    images = {"Photo": as_image(truth), "Render": as_image(pair.render), "Error": error.point(ramp)}
    return {caption: _data_url(image) for caption, image in images.items()}


def _data_url(image: Image.Image) -> str:
    image.thumbnail((_LONGEST_SIDE, _LONGEST_SIDE))
    file = io.BytesIO()
    image.save(file, "JPEG", quality=88, subsampling=0)
    return "data:image/jpeg;base64," + base64.b64encode(file.getvalue()).decode()
