"""`splat eval`: scores a stored model on held-out photos."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from splatapp.cli.common.flags import flag

if TYPE_CHECKING:
    from splatapp.experiments.scoring.scores import Scores

_UNRELATED_BELOW_PSNR = 12.0


def evaluate(
    source: Annotated[Path, typer.Argument(metavar="RUN|FILE", help="The run, checkpoint or splat file to score.")],
    capture: Annotated[
        Path | None,
        flag("CAPTURE", "The capture whose photos the model is scored on. Default: the run's.", "--capture"),
    ] = None,
    out: Annotated[
        Path | None, flag("DIR", "The folder for scores and renders. Default: RUN/eval, or eval/NAME for a file.")
    ] = None,
    holdout: Annotated[int | None, flag("K", "Score on every K-th photo. Default: the run's, or 8.")] = None,
    downscale: Annotated[float | None, flag("F", "Shrink photos by this factor. Default: the run's, or 1.")] = None,
    assignments: Annotated[
        list[str] | None,
        flag("KEY=VALUE", "Set an option that affects scores, as in images=images_4. Repeatable.", "--set"),
    ] = None,
    lpips: Annotated[bool, typer.Option("--lpips", help="Also score LPIPS (VGG). Needs the lpips extra.")] = False,
    lpips_weights: Annotated[
        Path | None, flag("FILE", "A file of torchvision's VGG-16 weights, so that LPIPS downloads nothing.")
    ] = None,
    device: Annotated[
        str | None, flag("auto|cpu|cuda", "The device that renders. Default: auto, a GPU if one works.")
    ] = None,
    threads: Annotated[int | None, flag("T", "The number of CPU threads. Default: all cores.")] = None,
    as_json: Annotated[bool, typer.Option("--json", help="Print JSON, for scripts.")] = False,
) -> None:
    """Score a model on held-out photos, and save its renders of them."""
    import torch

    from splatapp.cli.common.terminal import Bars, say, warn
    from splatapp.config.files import Options, parse_assignments
    from splatapp.experiments.scoring.evaluation import default_folder, score_subject
    from splatapp.experiments.scoring.lpips import Lpips
    from splatapp.experiments.scoring.subject import open_subject
    from splatapp.render.choose import choose_engine
    from splatapp.simd.threads import thread_count, using_threads

    flags = {"capture": capture, "holdout": holdout, "downscale": downscale, "device": device, "threads": threads}
    given = Options("the command line", {name: value for name, value in flags.items() if value is not None})
    subject = open_subject(source, [parse_assignments(assignments or []), given], warn)
    out = out or default_folder(source, subject.config.capture)
    with using_threads(subject.config.threads), Bars() as bars:
        engine = choose_engine(subject.config.device, warn, gpu_engine=subject.config.gpu_engine)
        network = Lpips(lpips_weights, engine.device) if lpips or lpips_weights else None
        if network:
            torch.set_num_threads(thread_count())  # LPIPS's convolutions are nearly all of the work.
        scores = score_subject(subject, engine, network, out, bars)
    if scores.psnr < _UNRELATED_BELOW_PSNR:
        warn("the renders hardly resemble the photos. Is the model in this capture's coordinates, on this background?")
    say(scores.as_json().rstrip() if as_json else "\n".join([*_lines(scores), f"Scores and renders are in {out}"]))


def _lines(scores: "Scores") -> list[str]:
    from splatapp.experiments.names import printable

    rows = [(printable(x.name), f"{x.width}x{x.height}", x.psnr, x.ssim, x.lpips) for x in scores.views]
    rows.append((f"Mean of {len(rows)}", "", scores.psnr, scores.ssim, scores.lpips))
    rows += [(label, "", psnr, ssim, None) for label, (psnr, ssim) in scores.other_scores().items()]
    width = max(len(row[0]) for row in rows)
    heading = f"{'Photo':<{width}}  {'Size':>9}  {'PSNR':>6}  {'SSIM':>6}"
    return [heading + ("" if scores.lpips is None else "  LPIPS (VGG)")] + [
        f"{name:<{width}}  {size:>9}  {psnr:6.2f}  {ssim:6.4f}" + ("" if lpips is None else f"  {lpips:11.4f}")
        for name, size, psnr, ssim, lpips in rows
    ]
