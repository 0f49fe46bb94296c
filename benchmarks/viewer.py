"""How long a large model takes to open, and what a viewer that nobody watches costs training.

`open` times `splat view` from its start to the first picture in a Chromium that is already running. The model is made
of shifted copies of a run's Gaussians. `idle` times `splat train` with and without --viewer, alternately.
"""

import argparse
import re
import statistics
import tempfile
import time
from dataclasses import replace
from pathlib import Path

import torch

from benchmarks.process import run_splat
from splatapp.core.model import selected
from splatapp.formats.splat_files import write_splat_file
from splatapp.runs.load import open_model
from tests.browser import browser_page
from tests.support import started


def write_multiplied(run: Path, count: int, path: Path) -> None:
    model = open_model(run, print)
    model = selected(model, torch.arange(count) % len(model.gaussians))
    g, generator = model.gaussians, torch.Generator().manual_seed(0)
    means = g.means + torch.randn(count, 3, generator=generator) * g.log_scales.amin(1, keepdim=True).exp()
    write_splat_file(path, replace(model, gaussians=replace(g, means=means)), print)


def time_opening(run: Path, count: int, repeats: int, scratch: Path) -> None:
    write_multiplied(run, count, path := scratch / "large.ply")
    print(f"{count:,} Gaussians, {path.stat().st_size / 1e6:.0f} MB, in a window of 1280 x 720")
    with browser_page(1280, 720) as page:
        for _ in range(repeats):
            began = time.perf_counter()
            with started("view", path, "--port", 0) as process:
                url = next(found[0] for line in process.stdout if (found := re.search(r"http://\S+", line)))
                printed = time.perf_counter() - began
                page.goto(url)
                page.locator("#stage[aria-busy=false]").wait_for()
                shown, memory = time.perf_counter() - began, process.memory_info().rss / 1e9
                print(f"URL after {printed:.1f} s, picture after {shown:.1f} s, {memory:.2f} GB", flush=True)
                page.goto("about:blank")


def time_idling(capture: Path, options: list[str], repeats: int, scratch: Path) -> None:
    seconds: dict[str, list[float]] = {"without": [], "with": []}
    for _ in range(repeats):
        for name, flags in (("without", []), ("with", ["--viewer", "--port", "0"])):
            seconds[name].append(run_splat(capture, scratch / "run", *options, *flags).seconds)
            print(f"{name} the viewer: {seconds[name][-1]:.2f} s", flush=True)
    print(f"medians differ by {statistics.median(seconds['with']) / statistics.median(seconds['without']) - 1:+.1%}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, epilog="Other options go to splat train.")
    parser.add_argument("what", choices=["open", "idle"], help="which of the two to measure")
    parser.add_argument("path", type=Path, help="a run to open, or a capture to train")
    parser.add_argument("--gaussians", type=int, default=1_000_000, help="the size of the model to open")
    parser.add_argument("--repeats", type=int, default=3, help="how many times to measure")
    arguments, options = parser.parse_known_args()
    with tempfile.TemporaryDirectory() as scratch:
        if arguments.what == "open":
            time_opening(arguments.path, arguments.gaussians, arguments.repeats, Path(scratch))
        else:
            time_idling(arguments.path, options, arguments.repeats, Path(scratch))


if __name__ == "__main__":
    main()
