"""The report's best, median and worst held-out views, as pictures embedded in the page."""

from dataclasses import dataclass

from splatapp.capture.capture import open_capture
from splatapp.core.errors import InputError
from splatapp.core.model import Model
from splatapp.core.progress import Warn
from splatapp.experiments.pages import jpeg_data_url
from splatapp.experiments.scoring.pictures import ImagePair, as_image, draw_pairs, error_image
from splatapp.render.choose import choose_engine
from splatapp.render.renderer import Renderer
from splatapp.runs.finished import FinishedRun
from splatapp.runs.metrics import ViewScore

_LONGEST_SIDE, _QUALITY = 900, 88


@dataclass(frozen=True)
class GalleryItem:
    rank: str  # Best, Median, Worst, or Held out for the only one
    score: ViewScore
    pictures: dict[str, str]  # data URLs, by caption


def gallery_items(run: FinishedRun, model: Model, warn: Warn) -> list[GalleryItem]:
    """Raises InputError if the capture is gone or has changed."""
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
        GalleryItem(rank, ranked[place], _pictures(pair))
        for (place, rank), pair in zip(chosen.items(), pairs, strict=True)
    ]


def _pictures(pair: ImagePair) -> dict[str, str]:
    error = (pair.masked_render - pair.target).abs().mean(0)
    images = {"Photo": as_image(pair.target), "Render": as_image(pair.render), "Error": error_image(error)}
    return {caption: jpeg_data_url(image, _LONGEST_SIDE, _QUALITY) for caption, image in images.items()}
