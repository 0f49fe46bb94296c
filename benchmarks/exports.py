"""Exports a run in every format, has splat-transform read each back, and scores that on the held-out photos."""

import argparse
import shutil
import subprocess
import time
from pathlib import Path

import torch
from plyfile import PlyData, PlyElement

from benchmarks.scorer import score_ply
from splatapp.capture.capture import open_capture
from splatapp.formats.splat_files import SUFFIXES, read_splat_file, write_splat_file
from splatapp.runs.folder import RunFolder
from splatapp.runs.load import open_model


def convert(source: Path, target: Path, *flags: str) -> None:
    program = shutil.which("splat-transform") or "splat-transform"
    done = subprocess.run([program, "--overwrite", *flags, source, target], capture_output=True, text=True, check=False)
    if done.returncode:
        raise RuntimeError(done.stdout + done.stderr)
    if target.suffix == ".ply":  # it writes opacities of 0 and 1 as infinite logits, which the scorer would drop
        ply = PlyData.read(target, mmap=False)
        if "opacity_linear" in (
            names := (rows := ply["vertex"].data).dtype.names
        ):  # It may be over 1, which no PLY holds.
            rows["opacity_linear"] = torch.tensor(rows["opacity_linear"]).logit(1e-6).numpy()
            rows.dtype.names = [name.removesuffix("_linear") for name in names]
            ply = PlyData([PlyElement.describe(rows, "vertex")])
        ply["vertex"]["opacity"] = ply["vertex"]["opacity"].clip(-30, 30)
        ply.write(target)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("run", type=Path, help="a finished run whose origin is zero")
    parser.add_argument("work", type=Path, help="a folder for the files")
    options = parser.parse_args()
    options.work.mkdir(parents=True, exist_ok=True)
    folder, model = RunFolder(options.run), open_model(options.run, print)
    config, held_out = folder.read_config(), {view.name for view in model.views if view.held_out}
    views = [view for view in open_capture(config.capture).views if view.name in held_out]
    own = score_ply(folder.splats, views, config.downscale, torch.float32)
    print(f"{own.gaussians:,} Gaussians, {own.psnr:.3f} dB on {len(views)} held-out photos\n")
    print("| Format | MB | PSNR | Change | Write, s | Read, s |\n|---|" + "--:|" * 5)
    for suffix in SUFFIXES:
        path, back = options.work / f"splats{suffix}", options.work / "read-back.ply"
        started = time.perf_counter()
        write_splat_file(path, model, lambda _: None)
        written = time.perf_counter()
        if suffix != ".glb":
            read_splat_file(path, print)
        seconds = f"{written - started:.2f} | " + ("" if suffix == ".glb" else f"{time.perf_counter() - written:.2f}")
        convert(path, back)
        psnr = score_ply(back, views, config.downscale, torch.float32).psnr
        print(f"| `{suffix}` | {path.stat().st_size / 1e6:.1f} | {psnr:.3f} | {psnr - own.psnr:+.3f} | {seconds} |")


if __name__ == "__main__":
    main()
