"""Times each stage of a training step, beside its floor on this machine.

A floor is the larger of two times: the bytes that the stage must move, at the measured copy bandwidth, and its
vector operations, at the measured rate of multiply-adds.
"""

import argparse
import math
import time
from collections import defaultdict
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from splatapp.capture.capture import open_capture
from splatapp.parallel.group import Group
from splatapp.render.cpu import blend
from splatapp.render.cpu.engine import CpuEngine
from splatapp.runs.folder import RunFolder
from splatapp.simd.jit import kernel
from splatapp.simd.memory import next_task, store
from splatapp.simd.threads import run_tasks, thread_count, using_threads
from splatapp.simd.wide import WIDTH, fill, load
from splatapp.system.cores import available_cores
from splatapp.train.benchmark.timing import take_step
from splatapp.train.plan import make_plan
from splatapp.train.setup.existing_run import ExistingRun
from splatapp.train.setup.trainer import Trainer, build_trainer

# Vector operations in the inner loops, counted from their source: per rung of a strip, and per vector of pixels.
_BLEND_OPS, _BLEND_BACKWARD_OPS, _LOSS_OPS = 16, 36, 200
_ROW, _SPLAT, _PAIR, _RUNGS, _SLOT = 48, 64, 12, 32, 64  # bytes


@kernel
def _multiply_add(counter: np.ndarray, tasks: int, turns: int, sink: np.ndarray) -> None:
    while next_task(counter) < tasks:
        a, b, c, d, e = load(sink, 0), load(sink, 1), load(sink, 2), load(sink, 3), load(sink, 4)
        f, g, h, i, j = load(sink, 5), load(sink, 6), load(sink, 7), load(sink, 8), load(sink, 9)
        k = fill(0.5)
        for _ in range(turns):
            a, b, c, d, e = a * k + k, b * k + k, c * k + k, d * k + k, e * k + k
            f, g, h, i, j = f * k + k, g * k + k, h * k + k, i * k + k, j * k + k
        store(sink, 0, a + b + c + d + e + f + g + h + i + j)


@kernel
def _increment(counter: np.ndarray, tasks: int, memory: np.ndarray) -> None:
    while True:
        task = next_task(counter)
        if task >= tasks:
            return
        for index in range(task * memory.shape[1], (task + 1) * memory.shape[1], WIDTH):
            store(memory, index, load(memory, index) + 1.0)


def best_seconds(work: Callable[[], object], repeats: int = 5) -> float:
    times = []
    for _ in range(repeats + 1):
        started = time.perf_counter()
        work()
        times.append(time.perf_counter() - started)
    return min(times[1:])


def machine_limits() -> tuple[float, float]:
    """Bytes read or written per second, and vector operations per second, on all threads."""
    threads, turns, memory = thread_count(), 10**7, np.zeros((256, 1 << 18), np.float32)
    moving = best_seconds(lambda: run_tasks(_increment, len(memory), memory))
    computing = best_seconds(lambda: run_tasks(_multiply_add, threads, turns, np.zeros(32, np.float32)))
    return 2 * memory.nbytes / moving, 10 * turns * threads / computing


def time_stages(trainer: Trainer, steps: int) -> tuple[dict[str, float], dict[str, float]]:
    """Mean seconds by stage, and the mean amounts of work."""
    seconds: dict[str, float] = defaultdict(float)
    work: dict[str, float] = defaultdict(float)

    def watch(owner: Any, name: str) -> None:
        function = getattr(owner, name)

        def timed(*arguments: Any, **keywords: Any) -> Any:
            started = time.perf_counter()
            result = function(*arguments, **keywords)
            ended = time.perf_counter()
            seconds[name] += (ended - started) / steps
            if name == "rasterise":
                saved = result[1]
                used = [saved.rungs[a:b] for a, b in zip(saved.bins.tile_starts, saved.tile_stops, strict=False)]
                work["rungs"] += sum(int(np.bitwise_count(rungs).sum()) for rungs in used) / steps
                work["pairs"] += len(saved.bins.pairs) / steps
                work["rows"] += len(saved.bins.splats) / steps
                work["pixels"] += saved.image[0].size / steps
                seconds["counting"] += (time.perf_counter() - ended) / steps
            return result

        setattr(owner, name, timed)

    for stage in ("project", "rasterise", "loss", "rasterise_backward", "accumulate_stats", "descend"):
        watch(trainer.runtime.engine, stage)
    watch(blend, "bin_splats")
    started = time.perf_counter()
    for _ in range(steps):
        take_step(trainer)
    whole = (time.perf_counter() - started) / steps
    seconds["rasterise"] -= seconds["bin_splats"]
    seconds["the rest"] = whole - sum(seconds.values())
    del seconds["counting"]
    return seconds, work


def reopened(run: Path, group: Group, pixels: float = 1, **changes: Any) -> Trainer:
    """A run at its newest checkpoint, with its photos enlarged to so many times their `pixels`."""
    checkpoint, config = RunFolder(run).newest_checkpoint(print), RunFolder(run).read_config()
    assert checkpoint and config.capture
    capture = open_capture(config.capture)
    plan = make_plan(config.model_copy(update=changes), capture, "cpu", group.size)
    zoom = math.sqrt(pixels)
    plan = replace(plan, cameras=tuple(k.resized(round(k.width * zoom), round(k.height * zoom)) for k in plan.cameras))
    existing = ExistingRun(manifest=checkpoint.manifest, checkpoint=checkpoint if group.rank == 0 else None)
    return build_trainer(plan, capture, CpuEngine(), group, print, existing=existing)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("run", type=Path, help="a finished run, whose model is stepped further in memory")
    parser.add_argument("--threads", type=int, default=available_cores())
    options = parser.parse_args()
    with using_threads(options.threads):
        trainer = reopened(options.run, Group())
        bandwidth, rate = machine_limits()
        for _ in range(10):
            take_step(trainer)
        seconds, work = time_stages(trainer, 2 * trainer.sampler.epoch_steps)
    rows, pairs, rungs, pixels = (work[name] for name in ("rows", "pairs", "rungs", "pixels"))
    count, params_row = len(trainer.state.shard), 4 * trainer.state.shard.params.shape[1]
    needs = {  # bytes, operations
        "project": (64 * count + rows * (params_row + _ROW), 0),
        "bin_splats": (rows * (_ROW + _SPLAT) + pairs * _PAIR, 0),
        "rasterise": (pairs * (_SPLAT + 2 * _PAIR + _RUNGS) + 16 * pixels, rungs * _BLEND_OPS),
        "loss": (27 * pixels, 3 * pixels / WIDTH * _LOSS_OPS),
        "rasterise_backward": (
            pairs * (_SPLAT + _PAIR + _RUNGS + 2 * _SLOT) + 24 * pixels,
            rungs * _BLEND_BACKWARD_OPS,
        ),
        "accumulate_stats": (rows * 2 * _ROW, 0),
        "descend": (rows * (6 * params_row + _ROW), 0),
    }
    print(f"{options.threads} threads: {bandwidth / 1e9:.1f} GB/s, {rate / 1e9:.1f} G vector multiply-adds/s")
    print(f"{count:,} Gaussians; per step {rows:,.0f} rows, {pairs:,.0f} pairs, {rungs:,.0f} rungs of {WIDTH} pixels")
    print("| Stage | ms | Floor, ms | Ratio |\n|---|--:|--:|--:|")
    for stage, (moved, operations) in needs.items():
        floor = max(moved / bandwidth, operations / rate)
        print(f"| {stage} | {1e3 * seconds[stage]:.1f} | {1e3 * floor:.1f} | {seconds[stage] / floor:.1f} |")
    print(f"| the rest | {1e3 * seconds['the rest']:.1f} | | |\n| step | {1e3 * sum(seconds.values()):.1f} | | |")


if __name__ == "__main__":
    main()
