"""Races our presets against an OpenSplat binary, on the same pixels and split, with one scorer.

Times are of whole processes, with our kernels already compiled.
"""

import argparse
import json
import time
from pathlib import Path
from typing import NamedTuple

from matplotlib.figure import Figure

from benchmarks.pinhole_copy import write_pinhole_copy
from benchmarks.process import Cost, run_splat, run_timed
from benchmarks.scorer import Score, score_ply
from splatapp.capture.capture import open_capture

# At its defaults OpenSplat never densifies in 2,000 steps; these flags score 2 dB higher.
PEER_FLAGS = "--cpu -n 2000 --densify-until 2000 --densify-from 199 --refine-every 200 --sh-degree-interval 500"
ENTRIES = {
    "fast": ["--preset", "fast"],
    "balanced": ["--preset", "balanced"],
    "quality": ["--preset", "quality"],
    "2000-steps": ["--steps", "2000"],
}
HOLDOUT = 8


class Result(NamedTuple):
    name: str
    cost: Cost
    score: Score


def run_peer(binary: Path, work: Path, reuse: bool) -> Cost:
    record = work / "opensplat.json"
    if not (reuse and record.exists()):
        command = [binary, work / "training", "-o", work / "opensplat.ply", *PEER_FLAGS.split()]
        record.write_text(json.dumps(run_timed(command, work / "opensplat.log", {"OMP_WAIT_POLICY": "PASSIVE"})))
    return Cost(*json.loads(record.read_text()))


def plot(peer: Result, ours: list[Result], title: str, path: Path) -> None:
    figure = Figure(figsize=(6.4, 3.6), dpi=110, layout="constrained")
    axes = figure.subplots()
    for results, label in ((sorted(ours, key=lambda result: result.cost), "splatapp"), ([peer], "OpenSplat")):
        axes.plot([x.cost.seconds for x in results], [x.score.psnr for x in results], "o-", label=label)
    for result in ours:
        place = result.cost.seconds, result.score.psnr
        offset = (
            {"xytext": (6, -10), "ha": "left"} if result.name.endswith("steps") else {"xytext": (0, 7), "ha": "center"}
        )
        axes.annotate(result.name, place, textcoords="offset points", **offset)
    axes.set(xscale="log", xlabel="Whole process, seconds", ylabel="Held-out PSNR, dB", title=title)
    axes.margins(0.1, 0.15)
    axes.grid(alpha=0.3, which="both")
    axes.legend()
    figure.savefig(path)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("opensplat", type=Path, help="the binary, built outside this repository")
    parser.add_argument("capture", type=Path)
    parser.add_argument("work", type=Path, help="a folder for the photos, runs, pictures and plot")
    parser.add_argument("--width", type=int, default=400)
    parser.add_argument("--entries", nargs="+", choices=ENTRIES, default=list(ENTRIES))
    parser.add_argument("--reuse-peer", action="store_true", help="keep OpenSplat's result from an earlier race")
    options = parser.parse_args()
    capture, work = open_capture(options.capture), options.work
    numbers = range(len(capture.views))
    write_pinhole_copy(capture, numbers, options.width, work / "all")
    # OpenSplat cannot hold out a set of photos, so it gets a model without them.
    write_pinhole_copy(capture, [number for number in numbers if number % HOLDOUT], options.width, work / "training")
    held_out = open_capture(work / "all").views[::HOLDOUT]

    def scored(name: str, cost: Cost, ply: Path) -> Result:
        return Result(name, cost, score_ply(ply, held_out, pictures=work / "pictures" / name))

    peer, ours = scored("OpenSplat", run_peer(options.opensplat, work, options.reuse_peer), work / "opensplat.ply"), []
    common = "--device", "cpu", "--holdout", HOLDOUT
    run_splat(work / "all", work / "warm-up", *common, "--steps", 2)
    for name in options.entries:
        cost = run_splat(work / "all", work / name, *common, *ENTRIES[name])
        ours.append(scored(name, cost, work / name / "splats.ply"))
    print(f"{options.capture.name}, {time.strftime('%Y-%m-%d')}")
    print("| Trainer | Seconds | Times faster | PSNR | SSIM | Gaussians | Peak MB |\n|---|--:|--:|--:|--:|--:|--:|")
    for name, cost, score in [peer, *ours]:
        speed = f"{cost.seconds:.0f} | {peer.cost.seconds / cost.seconds:.1f}"
        quality = f"{score.psnr:.2f} | {score.ssim:.3f} | {score.gaussians:,}"
        print(f"| {name} | {speed} | {quality} | {cost.peak_memory_bytes / 1e6:,.0f} |")
    plot(peer, ours, options.capture.name, work / "race.png")


if __name__ == "__main__":
    main()
