"""Trains each capture, and saves its held-out renders. Unknown flags go to `splat train`."""

import argparse
import json
from pathlib import Path

import torch

from benchmarks.process import run_splat
from benchmarks.scorer import score_ply
from splatapp.capture.capture import open_capture
from splatapp.runs.folder import RunFolder


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, allow_abbrev=False)
    parser.add_argument("work", type=Path, help="a folder for the runs and pictures")
    parser.add_argument("captures", type=Path, nargs="+")
    parser.add_argument("--reference", action="store_true", help="score the PLY with the slow reference engine")
    options, flags = parser.parse_known_args()
    print("| Capture | Steps | Seconds | PSNR | PSNR of the PLY | SSIM | Gaussians | Peak MB |\n|---|" + "--:|" * 7)
    for capture in options.captures:
        run = options.work / capture.name
        seconds = run_splat(capture, run, *flags).seconds
        metrics = json.loads((run / "metrics.json").read_text())
        names = {view["name"] for view in metrics["views"]}
        views = [view for view in open_capture(capture).views if view.name in names]
        dtype, downscale = torch.float64 if options.reference else torch.float32, RunFolder(run).read_config().downscale
        score = score_ply(run / "splats.ply", views, downscale, dtype, options.work / "pictures" / capture.name)
        quality = f"{metrics['psnr']:.3f} | {score.psnr:.3f} | {metrics['ssim']:.3f}"
        size = f"{metrics['gaussians']:,} | {metrics['peak_memory_bytes'] / 1e6:,.0f}"
        print(f"| {capture.name} | {metrics['steps']:,} | {seconds:.0f} | {quality} | {size} |", flush=True)


if __name__ == "__main__":
    main()
