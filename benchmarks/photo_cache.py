"""What it costs to train on thousands of photos that memory cannot hold.

The capture's photos are enlarged and linked under many names. Each case trains on them in a process of its own.
The processes take turns, so that a machine whose speed drifts treats them alike.
"""

import argparse
import json
import os
import subprocess
import sys
import tempfile
import time
from contextlib import ExitStack
from pathlib import Path

import numpy as np
from PIL import Image

from splatapp.capture.capture import open_capture
from splatapp.capture.images.loader import load_photos
from splatapp.config.options import Config
from splatapp.formats.ply.layout import header_bytes
from splatapp.parallel.group import Group
from splatapp.render.choose import choose_engine
from splatapp.simd.threads import using_threads
from splatapp.system.folders import CACHE_VARIABLE
from splatapp.system.memory import peak_memory_bytes
from splatapp.train.benchmark.timing import take_step
from splatapp.train.plan import make_plan
from splatapp.train.setup.trainer import build_trainer

STEPS_A_TURN, UNTIMED_STEPS = 50, 5  # a turn's first photos were fetched while the others had theirs


def write_large_capture(source: Path, folder: Path, count: int, width: int, points: int) -> None:
    capture, frames = open_capture(source), []
    cameras = [view.camera.resized(width, width * view.camera.height // view.camera.width) for view in capture.views]
    (folder / "images").mkdir(parents=True)
    for number in range(count):
        original, path = number % len(cameras), folder / "images" / f"{number}.jpg"
        k = cameras[original]
        if number == original:
            (photo,) = load_photos([capture.views[number]], [k], 1)
            Image.fromarray(photo.color.permute(1, 2, 0).numpy()).save(path, quality=92)
        else:
            path.hardlink_to(path.with_stem(str(original)))
        matrix = np.linalg.inv(k.viewmat) * [1, -1, -1, 1]
        lens = {"fl_x": k.fx, "fl_y": k.fy, "cx": k.cx, "cy": k.cy, "w": k.width, "h": k.height}
        frames.append({"file_path": f"images/{path.name}", "transform_matrix": matrix.tolist(), **lens})
    (folder / "transforms.json").write_text(json.dumps({"frames": frames, "ply_file_path": "points.ply"}))
    spread = np.random.default_rng(0).normal(0, 0.005 * capture.points.std(), (points, 3))
    cloud = np.resize(capture.points, (points, 3)) + spread
    header = header_bytes([], {"vertex": (points, [f"double {axis}" for axis in "xyz"])})
    (folder / "points.ply").write_bytes(header + cloud.astype("<f8").tobytes())


def take_turns(config: Config) -> None:
    """Answers each line of input with a turn's figures."""
    with using_threads(config.threads):
        engine, group, capture = choose_engine(config.device, print), Group(), open_capture(config.capture)
        group.connect(engine.device, config.timeout_seconds)
        trainer = build_trainer(
            make_plan(config, capture, engine.device_kind, 1), capture, engine, group, lambda _: None
        )
        photos, held = trainer.runtime.images.host, 0
        if photos._disk and hasattr(os, "posix_fadvise"):  # so that reads reach the disk, as on a machine that is full
            os.fsync(photos._disk._file.fileno())
            os.posix_fadvise(photos._disk._file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)
        print("ready", flush=True)
        for _ in sys.stdin:
            for step in range(STEPS_A_TURN):
                if step == UNTIMED_STEPS:
                    started = time.perf_counter()
                take_step(trainer)
                trainer.state.counters.progress = trainer.state.counters.step / config.steps
            trainer.runner.flush(trainer.state)
            seconds, held = time.perf_counter() - started, max(held, photos.memory_bytes)
            sizes = {"held": held, "disk": photos.disk_bytes, "peak": peak_memory_bytes()}
            time.sleep(0.5)  # until its threads are idle
            print(json.dumps({"step": seconds / (STEPS_A_TURN - UNTIMED_STEPS), **sizes}), flush=True)


def next_turn(worker: subprocess.Popen[str]) -> dict[str, float]:
    print(file=worker.stdin, flush=True)
    return json.loads(worker.stdout.readline())


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("capture", type=Path, nargs="?", default=Path("data/sample"))
    parser.add_argument("--views", type=int, default=3000)
    parser.add_argument("--width", type=int, default=800, help="of the photos, which are trained on at that size")
    parser.add_argument("--memory-gb", type=float, default=0.5, help="the cap")
    parser.add_argument("--steps", type=int, default=600, help="half on half-size photos, as in any run")
    parser.add_argument("--gaussians", type=int, default=250_000, help="the budget, of which 40%% is seeded")
    parser.add_argument("--threads", type=int, default=os.cpu_count())
    parser.add_argument("--worker", help=argparse.SUPPRESS)
    options = parser.parse_args()
    if options.worker:
        take_turns(Config.model_validate_json(options.worker))
        return
    cases = {
        "All in memory": {"photo_memory_gb": 1e6},
        "Capped, the rest on disk": {"photo_memory_gb": options.memory_gb},
        "Capped, the rest decoded again": {"photo_memory_gb": options.memory_gb, "photo_disk_gb": 0},
    }
    with tempfile.TemporaryDirectory() as folder, ExitStack() as stack:
        capture, workers = Path(folder, "capture"), []
        write_large_capture(options.capture, capture, options.views, options.width, options.gaussians)
        shared = {"steps": options.steps, "max_gaussians": options.gaussians, "threads": options.threads}
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
        environment = {**os.environ, CACHE_VARIABLE: str(Path(folder, "cache"))}
        for case in cases.values():
            config = Config(capture=capture, downscale=1, stereo_seeds=0, **shared, **case)
            command = [sys.executable, "-m", "benchmarks.photo_cache", "--worker", config.model_dump_json()]
            workers.append(stack.enter_context(subprocess.Popen(command, env=environment, **pipes)))
        assert all("ready\n" in iter(worker.stdout.readline, "") for worker in workers)
        turns = [[next_turn(worker) for worker in workers] for _ in range(options.steps // STEPS_A_TURN)]
    steps = np.array([[found["step"] for found in turn] for turn in turns])  # [turns, cases]
    halves = [half.mean(0) for half in np.array_split(steps, 2)]
    print("| Photos | ms a step, half size | Full size | Slower in all by | Held, MB | On disk, MB | Peak MB |")
    print("|---|" + "--:|" * 6)
    for number, (name, last) in enumerate(zip(cases, turns[-1], strict=True)):
        speed = " | ".join(f"{1e3 * half[number]:.1f}" for half in halves)
        sizes = " | ".join(f"{last[key] / 1e6:,.0f}" for key in ("held", "disk", "peak"))
        print(f"| {name} | {speed} | {steps[:, number].sum() / steps[:, 0].sum() - 1:.0%} | {sizes} |")


if __name__ == "__main__":
    main()
