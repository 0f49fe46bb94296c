"""The exports for the web, beside PlayCanvas's splat-transform, and on a run that is too large to hold.

`sog` times a million Gaussians. `quarter` scores a quarter of a run's Gaussians on its held-out photos at half size.
`streamed` exports a run that is made of copies of another, side by side.
"""

import argparse
import math
import shutil
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

import psutil
import torch

from benchmarks.exports import convert
from benchmarks.scorer import score_ply
from benchmarks.viewer import write_multiplied
from splatapp.capture.capture import open_capture
from splatapp.core.params import MEANS
from splatapp.export.chunks import Chunks
from splatapp.export.levels.pyramid import Pyramid
from splatapp.formats.splat_files import write_splat_file
from splatapp.runs.checkpoint import Columns, write_checkpoint
from splatapp.runs.folder import RunFolder
from splatapp.runs.load import checkpoint_of, open_model


def export(source: Path, out: Path) -> str:
    began, peak = time.perf_counter(), 0
    with psutil.Popen([sys.executable, "-m", "splatapp", "export", source, out], stderr=subprocess.DEVNULL) as process:
        while process.poll() is None:
            peak = max(peak, process.memory_info().rss)
            time.sleep(0.05)
    return f"{time.perf_counter() - began:.0f} s, {peak / 1e9:.2f} GB, exit status {process.returncode}"


def time_sog(run: Path, scratch: Path, _: int) -> None:
    write_multiplied(run, 10**6, source := scratch / "large.ply")
    print(f"splatapp: {export(source, scratch / 'ours.sog')}", flush=True)
    began = time.perf_counter()
    convert(source, scratch / "theirs.sog", "--gpu", "cpu", "--sog-version", "2")
    print(f"splat-transform: {time.perf_counter() - began:.0f} s")


def score_quarter(run: Path, scratch: Path, _: int) -> None:
    folder, model = RunFolder(run), open_model(run, print)
    config, held_out = folder.read_config(), {view.name for view in model.views if view.held_out}
    views = [view for view in open_capture(config.capture).views if view.name in held_out]
    for name, source in (("retrained", model), ("merged", replace(model, views=()))):
        (work := scratch / name).mkdir()
        pyramid = Pyramid(Chunks.of(source), work)
        *_, level = pyramid.levels(3)
        write_splat_file(scratch / f"{name}.ply", level.read(pyramid.tree.cells), print)
    for flag in ("--decimate", "--decimate-adaptive"):
        command = [shutil.which("splat-transform") or "", "--gpu", "cpu", folder.splats, flag, str(level.count)]
        subprocess.run([*command, scratch / "theirs.ply", "--overwrite"], check=True, capture_output=True)
        convert(scratch / "theirs.ply", scratch / f"{flag[2:]}.ply")
    for name in ("retrained", "merged", "decimate", "decimate-adaptive"):
        score = score_ply(scratch / f"{name}.ply", views, 2 * config.downscale, torch.float32)
        print(f"{name}: {score.gaussians:,} Gaussians, {score.psnr:.2f} dB")


def time_streaming(run: Path, scratch: Path, count: int) -> None:
    checkpoint = checkpoint_of(run, print)
    assert checkpoint is not None, "the run needs its last checkpoint"
    parts, manifest = list(checkpoint.read_parts()), checkpoint.manifest
    copies = math.ceil(count / manifest.counters.gaussians)

    def side_by_side() -> Iterator[Columns]:
        for copy in range(copies):
            for part in parts:
                params = part["params"].clone()
                params[:, MEANS] += 3 * torch.tensor([*divmod(copy, math.isqrt(copies)), 0])
                yield part | {"params": params, "moments": torch.zeros_like(part["moments"])}

    counters = manifest.counters.model_copy(update={"gaussians": copies * manifest.counters.gaussians})
    large = write_checkpoint(
        scratch, manifest.model_copy(update={"counters": counters, "sky_from": None}), side_by_side()
    )
    print(f"{counters.gaussians:,} Gaussians: {export(large, scratch / 'site' / 'lod-meta.json')}")


def main() -> None:
    measures = {"sog": time_sog, "quarter": score_quarter, "streamed": time_streaming}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("what", choices=measures)
    parser.add_argument("run", type=Path, help="a finished run whose origin is zero")
    parser.add_argument("--gaussians", type=int, default=20_000_000, help="for `streamed`")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        measures[options.what](options.run, Path(scratch), options.gaussians)


if __name__ == "__main__":
    main()
