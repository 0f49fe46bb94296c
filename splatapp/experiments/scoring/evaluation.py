"""Scores a model view by view, and saves the scores, the renders and the photos."""

import json
from pathlib import Path
from statistics import fmean

from PIL.PngImagePlugin import PngInfo
from torch import Tensor

from splatapp.capture.images.listing import some_of
from splatapp.core.errors import InputError
from splatapp.core.progress import Progress
from splatapp.core.version import __version__
from splatapp.experiments.names import file_names, printable
from splatapp.experiments.scoring.lpips import SMALLEST_SIDE, Lpips
from splatapp.experiments.scoring.pictures import as_image, draw_pairs
from splatapp.experiments.scoring.scores import RUN_SCORES, SCORES, EvaluatedView, Scores
from splatapp.experiments.scoring.subject import Subject
from splatapp.render.engine import Engine
from splatapp.render.renderer import Renderer
from splatapp.runs.load import run_of
from splatapp.runs.metrics import mean_other_scores
from splatapp.runs.ownership import begins_with
from splatapp.runs.placement import outside_captures, refuse_inside_capture
from splatapp.system.atomic import atomic_file, write_atomically

_RENDER, _PHOTO = ".render.png", ".photo.png"
_MARK = ("Software", "splat eval")
_SMALLEST_SIDE = 8


def default_folder(source: Path, capture: Path | None = None) -> Path:
    """Where results go without --out: RUN/eval for a run, RUN/eval-NAME for a file in one, else eval/NAME."""
    run = run_of(source)
    if run is None:
        return outside_captures(Path("eval", source.name.replace(".", "-")), [capture])
    return run.path / (RUN_SCORES if run.path == source.resolve() else f"{RUN_SCORES}-{source.resolve().stem}")


def score_subject(subject: Subject, engine: Engine, lpips: Lpips | None, out: Path, progress: Progress) -> Scores:
    """Writes scores.json and the pictures to `out`, and removes the pictures left by an earlier evaluation there."""
    if subject.smallest_side < (needed := SMALLEST_SIDE if lpips else _SMALLEST_SIDE):
        raise InputError(f"{subject.capture.root}: scores need photos of {needed} pixels a side. Lower --downscale.")
    if out.exists() and not out.is_dir():
        raise InputError(f"{out}: this is a file. Give --out a folder.")
    if not (out / SCORES).exists():
        refuse_inside_capture(out, subject.config.capture, run_of(subject.source))
    names, views = file_names([view.name for view in subject.views]), []
    stale = _earlier_pictures(out, names)
    out.mkdir(parents=True, exist_ok=True)
    progress("Scoring", 0, len(names))
    for name, pair in zip(
        names, draw_pairs(Renderer(subject.model, engine), subject.views, subject.config), strict=True
    ):
        psnr, ssim = pair.scores(engine)
        _, height, width = pair.render.shape
        distance = lpips(pair.masked_render, pair.target) if lpips else None
        views.append(
            EvaluatedView(
                name=pair.name,
                width=width,
                height=height,
                psnr=psnr,
                ssim=ssim,
                lpips=distance,
                **pair.other_scores(engine),
            )
        )
        stale -= {_save(out / (name + _RENDER), pair.render), _save(out / (name + _PHOTO), pair.target)}
        progress("Scoring", len(views), len(names))
    scores = Scores(
        splatapp_version=__version__,
        source=printable(str(subject.source.resolve())),
        capture=printable(str(subject.capture.root.resolve())),
        capture_fingerprint=subject.capture.fingerprint,
        gaussians=len(subject.model.gaussians),
        psnr=fmean(view.psnr for view in views),
        ssim=fmean(view.ssim for view in views),
        lpips=fmean(view.lpips for view in views if view.lpips is not None) if lpips else None,
        lpips_backbone="vgg" if lpips else None,
        **mean_other_scores(views),
        test_views=len(views),
        views=views,
    )
    write_atomically(out / SCORES, scores.as_json().encode())
    for path in stale:
        path.unlink(missing_ok=True)
    return scores


def _earlier_pictures(out: Path, names: list[str]) -> set[Path]:
    """The pictures that we wrote in `out`. Refuses to go on if a file that is not ours would be replaced."""
    foreign, listed = [], []
    if (out / SCORES).exists():
        try:
            listed = file_names(
                [view.name for view in Scores.model_validate(json.loads((out / SCORES).read_bytes())).views]
            )
        except ValueError:
            foreign += [] if begins_with(out / SCORES, rb'.*"splatapp_version"') else [SCORES]
    # Pictures that scores.json does not list are left by an evaluation that was cut short.
    marked = {path for path in out.glob("*.png") if begins_with(path, b".*tEXt" + "\0".join(_MARK).encode())}
    ours = marked | {out / (name + suffix) for name in listed for suffix in (_RENDER, _PHOTO)}
    wanted = [out / (name + suffix) for name in names for suffix in (_RENDER, _PHOTO)]
    if foreign := foreign + [path.name for path in wanted if path.exists() and path not in ours]:
        raise InputError(
            f"{out}: scoring would replace {some_of(foreign)}, which splatapp did not write. Choose another --out."
        )
    return {path for path in ours if path.name.endswith((_RENDER, _PHOTO))}


def _save(path: Path, color: Tensor) -> Path:
    mark = PngInfo()
    mark.add_text(*_MARK)
    with atomic_file(path) as file:
        as_image(color).save(file, "PNG", compress_level=3, pnginfo=mark)
    return path
