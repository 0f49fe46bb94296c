"""The report's best, median and worst held-out views, as pictures embedded in the page."""

from collections.abc import Mapping
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace

import torch
from torch import Tensor

from splatapp.capture.images.loader import load_photos
from splatapp.core.camera import spread_over, thumbnail_camera
from splatapp.core.errors import InputError
from splatapp.core.model import Model
from splatapp.core.photo import Photo
from splatapp.core.progress import Warn
from splatapp.experiments.pages import jpeg_data_url
from splatapp.experiments.scoring.pictures import ImagePair, as_image, draw_pairs, error_image
from splatapp.render.choose import choose_engine
from splatapp.render.renderer import Renderer
from splatapp.render.scoring import as_bytes, scoring_background
from splatapp.runs.finished import FinishedRun
from splatapp.runs.metrics import ViewScore, ranked_examples
from splatapp.runs.subject_masks import open_run_capture
from splatapp.simd.threads import thread_count

_LONGEST_SIDE, _QUALITY = 900, 88
_SUBJECT_PHOTOS, _SUBJECT_PIXELS, _DIMMED = 12, 120_000, 0.25
_TINT = (1.0, 0.0, 1.0)


@dataclass(frozen=True)
class GalleryItem:
    rank: str  # Best, Median, Worst, or Held out for the only one
    score: ViewScore
    pictures: dict[str, str]  # data URLs, by caption


def gallery_items(run: FinishedRun, pictures: Mapping[str, tuple[Tensor, Photo]]) -> list[GalleryItem]:
    """`pictures` holds the render [3, H, W] uint8 and the photo of each of the `ranked_examples`, by name."""

    def item(rank: str, score: ViewScore) -> GalleryItem:
        render, photo = pictures[score.name]
        pair = ImagePair(score.name, render / 255, photo, scoring_background(run.config, photo))
        return GalleryItem(rank, score, _encoded(pair))

    examples = ranked_examples(run.metrics.views)
    with ThreadPoolExecutor(thread_count()) as pool:
        return list(pool.map(item, examples, examples.values()))


def masked_pictures(pictures: Mapping[str, Tensor]) -> dict[str, str]:
    """Data URLs of photos [4, h, w] uint8, tinted where their last plane is 0."""

    def tinted(planes: Tensor) -> str:
        color = planes[:3] / 255
        color = color.where(planes[3] > 0, color.lerp(torch.tensor(_TINT)[:, None, None], 0.5))
        return jpeg_data_url(as_image(color), _LONGEST_SIDE, _QUALITY)

    return {name: tinted(planes) for name, planes in pictures.items()}


def subject_pictures(run: FinishedRun) -> dict[str, str]:
    """Data URLs of a spread of the photos, dimmed outside the subject's masks, and tinted where it is hidden."""
    assert run.config.capture is not None
    views = spread_over(open_run_capture(run.folder, run.config.capture, run.config).views, _SUBJECT_PHOTOS)
    cameras = [thumbnail_camera(view.camera, _SUBJECT_PIXELS) for view in views]
    whole = load_photos([replace(view, cutout=None) for view in views], cameras, thread_count())
    pictures = {}
    for view, photo, cut in zip(views, whole, load_photos(views, cameras, thread_count()), strict=True):
        color = (_DIMMED * photo.color + (1 - _DIMMED) * cut.color).byte()
        pictures[view.name] = torch.cat([color, torch.ones_like(color[:1]) if cut.mask is None else cut.mask[None]])
    return masked_pictures(pictures)


def draw_pictures(run: FinishedRun, model: Model, warn: Warn) -> dict[str, tuple[Tensor, Photo]]:
    """For a run that an earlier process finished. Raises InputError if the capture is gone or has changed."""
    if run.config.capture is None:
        raise InputError(f"{run.folder.config}: it names no capture.")
    capture = open_run_capture(run.folder, run.config.capture, run.config)
    if capture.fingerprint != run.metrics.capture_fingerprint:
        raise InputError(f"{capture.root}: the capture has changed since this run.")
    views = {view.name: view for view in capture.views}
    renderer = Renderer(model, choose_engine("cpu" if run.metrics.device == "cpu" else "auto", warn))
    chosen = [views[score.name] for score in ranked_examples(run.metrics.views).values()]
    return {pair.name: (as_bytes(pair.render), pair.photo) for pair in draw_pairs(renderer, chosen, run.config)}


def _encoded(pair: ImagePair) -> dict[str, str]:
    error = (pair.masked_render - pair.target).abs().mean(0)
    images = {"Photo": as_image(pair.target), "Render": as_image(pair.render), "Error": error_image(error)}
    return {caption: jpeg_data_url(image, _LONGEST_SIDE, _QUALITY) for caption, image in images.items()}
