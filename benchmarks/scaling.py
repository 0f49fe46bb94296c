"""How a step's time, memory and traffic follow the Gaussians, pixels, threads and ranks.

Each case steps a run's model in processes of its own. More Gaussians are shifted copies of the same size, so that
they multiply every stage's work.
"""

import argparse
import json
import sys
import tempfile
import time
from pathlib import Path

import torch

from benchmarks.profile import reopened
from splatapp.core.params import LOG_SCALES, MEANS
from splatapp.parallel.environment import placement_from_environment
from splatapp.parallel.group import joined_group
from splatapp.parallel.launch import run_ranks
from splatapp.simd.threads import using_threads
from splatapp.system.memory import peak_memory_bytes
from splatapp.train.benchmark.timing import take_step
from splatapp.train.setup.trainer import Trainer

BASE = {"ranks": 1, "threads": 2, "batch_size": 1, "gaussians": 0, "pixels": 1, "steps": 85}
CASES = {
    "Base": {},
    "1 thread": {"threads": 1},
    "1 thread, batch 2": {"threads": 1, "batch_size": 2},
    "2 ranks of 1 thread, batch 2": {"ranks": 2, "threads": 1, "batch_size": 2},
    "10x the pixels": {"pixels": 10, "steps": 20},
    "100,000 Gaussians": {"gaussians": 100_000, "steps": 20},
    "1,000,000 Gaussians": {"gaussians": 1_000_000, "steps": 20},
    "2,000,000, batch 2": {"gaussians": 2_000_000, "batch_size": 2, "steps": 3},
    "2,000,000 on 2 ranks, batch 2": {"gaussians": 2_000_000, "ranks": 2, "threads": 1, "batch_size": 2, "steps": 3},
}


def multiply_gaussians(trainer: Trainer, count: int) -> None:
    shard, group = trainer.state.shard, trainer.runtime.group
    own = round(count * len(shard) / trainer.state.counters.gaussians)
    shard.take(torch.arange(own) * len(shard) // own)
    shard.params[:, MEANS] += torch.randn(own, 3) * shard.params[:, LOG_SCALES].amin(1, keepdim=True).exp()
    shard.ids.copy_(torch.arange(own) * group.size + group.rank)


def measure(run: Path, case: dict[str, int], result: Path) -> None:
    with joined_group(placement_from_environment(), 600) as group, using_threads(case["threads"]):
        trainer = reopened(run, group, case["pixels"], batch_size=case["batch_size"])
        if case["gaussians"]:
            multiply_gaussians(trainer, case["gaussians"])
        take_step(trainer)
        started, sent = time.perf_counter(), group.bytes_sent
        for _ in range(case["steps"]):
            take_step(trainer)
        seconds, sent = (time.perf_counter() - started) / case["steps"], (group.bytes_sent - sent) / case["steps"]
        model = sum(column.nbytes for column in trainer.state.shard.columns.values())
        everyone = group.all_gather([seconds, model, peak_memory_bytes(), sent])
        if group.rank == 0:
            result.write_text(json.dumps([max(column) for column in zip(*everyone, strict=True)]))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("run", type=Path, help="a finished run")
    parser.add_argument("--only", default="", help="the cases whose name holds this")
    parser.add_argument("--worker", nargs=2, help=argparse.SUPPRESS)
    options = parser.parse_args()
    if options.worker:
        measure(options.run, BASE | CASES[options.worker[0]], Path(options.worker[1]))
        return
    print("| Case | ms a step | Views/s | Model and Adam, MB | Peak MB | Sent a step, MB |\n|---|" + "--:|" * 5)
    for name in (name for name in CASES if options.only in name):
        case = BASE | CASES[name]
        with tempfile.TemporaryDirectory() as folder:
            result = Path(folder, "result.json")
            command = [sys.executable, "-m", "benchmarks.scaling", str(options.run), "--worker", name, str(result)]
            if (ending := run_ranks(command, case["ranks"])).status:
                sys.exit(ending.complaint or ending.status)
            seconds, model, peak, sent = json.loads(result.read_text())
        speed = f"{1e3 * seconds:.1f} | {case['batch_size'] / seconds:.1f}"
        print(f"| {name} | {speed} | {model / 1e6:,.0f} | {peak / 1e6:,.0f} | {sent / 1e6:.1f} |", flush=True)


if __name__ == "__main__":
    main()
