"""Scores a recipe: trains each capture, and saves its held-out renders. Unknown flags go to `splat train`."""

import argparse
import json
from collections.abc import Iterator, Sequence
from pathlib import Path
from statistics import fmean, geometric_mean
from typing import Any

import torch

from benchmarks.process import run_splat
from benchmarks.scorer import score_ply
from splatapp.capture.capture import Capture, open_capture
from splatapp.core.errors import InputError
from splatapp.runs.folder import RunFolder

_SAMPLE = Path(__file__).parents[1] / "data" / "sample"
_COLUMNS = ("Steps", "Seconds", "PSNR", "PSNR of the PLY", "SSIM", "Gaussians", "Peak MB")
_BASELINE_COLUMNS = ("Baseline's PSNR", "Baseline's SSIM", "Gain, dB", "Time ratio")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, allow_abbrev=False)
    parser.add_argument("work", type=Path, help="a folder for the runs and pictures")
    parser.add_argument("captures", type=Path, nargs="*")
    parser.add_argument("--all", type=Path, metavar="FOLDER", help="also train every posed capture in this folder")
    parser.add_argument("--baseline", type=Path, metavar="CHECKOUT", help="another version, which trains in turn")
    parser.add_argument("--reference", action="store_true", help="score the PLY with the slow reference engine")
    options, flags = parser.parse_known_args()
    captures = [*map(open_capture, options.captures), *(posed_captures(options.all) if options.all else ())]
    if not captures:
        parser.error("give a capture, or with --all a folder of them")
    for checkout in {None, options.baseline}:  # so that no time includes compiling
        run_splat(_SAMPLE, options.work / "warm-up", "--steps", 20, "--downscale", 4, checkout=checkout)

    columns = _COLUMNS + (_BASELINE_COLUMNS if options.baseline else ())
    print(f"| Capture | {' | '.join(columns)} |\n|---|" + "--:|" * len(columns))
    psnrs, gains, ratios = [], [], []
    for capture in captures:
        name, dtype = capture.root.name, torch.float64 if options.reference else torch.float32
        seconds, metrics = _train(capture, options.work / name, flags)
        psnr = _psnr_of_the_ply(capture, options.work / name, metrics, dtype, options.work / "pictures" / name)
        psnrs.append(metrics["psnr"])
        row = f"| {name} | {metrics['steps']:,} | {seconds:.0f} | {psnrs[-1]:.3f} | {psnr:.3f} | {metrics['ssim']:.3f}"
        row += f" | {metrics['gaussians']:,} | {metrics['peak_memory_bytes'] / 1e6:,.0f}"
        if options.baseline:
            their_seconds, theirs = _train(capture, options.work / "baseline" / name, flags, options.baseline)
            gains.append(metrics["psnr"] - theirs["psnr"])
            ratios.append(seconds / their_seconds)
            row += f" | {theirs['psnr']:.3f} | {theirs['ssim']:.3f} | {gains[-1]:+.2f} | {ratios[-1]:.2f}"
        print(f"{row} |", flush=True)
    print(f"\nMean PSNR: {fmean(psnrs):.3f} dB")
    if gains:
        print(f"Gain: {fmean(gains):+.2f} dB, at least {min(gains):+.2f}, in {geometric_mean(ratios):.2f} of the time")


def posed_captures(folder: Path) -> Iterator[Capture]:
    """Those that come with poses. Recovered ones depend on the cache, so they would not score the same everywhere."""
    for path in sorted(path for path in folder.iterdir() if path.is_dir()):
        try:
            capture = open_capture(path, prepare=False)
        except InputError as error:
            print(f"Left out {str(error).splitlines()[0]}")
            continue
        if capture.kind in ("photos", "video"):
            print(f"Left out {path}: it comes without poses.")
        else:
            yield capture


def _train(
    capture: Capture, run: Path, flags: Sequence[str], checkout: Path | None = None
) -> tuple[float, dict[str, Any]]:
    seconds = run_splat(capture.root, run, *flags, checkout=checkout).seconds
    return seconds, json.loads((run / "metrics.json").read_text())


def _psnr_of_the_ply(capture: Capture, run: Path, metrics: dict[str, Any], dtype: torch.dtype, pictures: Path) -> float:
    names = {view["name"] for view in metrics["views"]}
    views = [view for view in capture.views if view.name in names]
    return score_ply(run / "splats.ply", views, RunFolder(run).read_config().downscale, dtype, pictures).psnr


if __name__ == "__main__":
    main()
