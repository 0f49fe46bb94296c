"""What the stages share: their sizes, a clock that waits for the device, and short runs."""

import gc
import statistics
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

import torch

from splatapp.config.options import Config
from splatapp.core.control import ControlFlags
from splatapp.parallel.group import Group
from splatapp.render.choose import choose_engine
from splatapp.render.engine import Engine
from splatapp.train.events import Event, Finished, Note
from splatapp.train.job import Job
from splatapp.train.run import run_job

# A stage gives each result as soon as it has it, so that one which is cut short leaves something.
Results = Iterator[tuple[str, Any]]


@dataclass(frozen=True)
class Bench:
    capture: Path
    work: Path
    gaussians: int = 1_000_000
    size: tuple[int, int] = (1920, 1080)
    growing_steps: int = 1000
    quality_steps: int = 3500
    timed_steps: int = 200
    baseline_steps: int = 7000
    default_steps: int | None = None  # of our run with no options
    reduced_length: int = 50_000_000
    repeats: int = 30

    @cached_property
    def engine(self) -> Engine:
        return choose_engine("cuda", print, gpu_engine="triton")

    def config(self, **options: Any) -> Config:
        return Config(capture=self.capture, device="cuda", downscale=1, holdout=8, **options)

    def now(self) -> float:
        if self.engine.device.type == "cuda":
            torch.cuda.synchronize()
        return time.perf_counter()

    def milliseconds(self, work: Callable[[], object]) -> float:
        """The median of `repeats`, or of as many as take a second."""
        work()
        times: list[float] = []
        while len(times) < self.repeats and sum(times) < 1:
            started = self.now()
            work()
            times.append(self.now() - started)
        return 1e3 * statistics.median(times)

    def forget_peak(self) -> None:
        if self.engine.device.type == "cuda":
            gc.collect()
            torch.cuda.empty_cache()
            torch.cuda.reset_peak_memory_stats()

    def peak_bytes(self) -> int:
        return torch.cuda.max_memory_allocated() if self.engine.device.type == "cuda" else 0

    def train(self, name: str, **options: Any) -> dict[str, Any]:
        """A whole run of ours, from opening the capture to the written model."""
        metrics: dict[str, Any] = {}

        def listen(event: Event) -> None:
            if isinstance(event, Finished):
                metrics.update(event.metrics.model_dump())
            elif isinstance(event, Note):
                print(event.text)

        self.forget_peak()
        started = self.now()
        run_job(
            Job(config=self.config(**options), out=self.work / name, overwrite=True), Group(), listen, ControlFlags()
        )
        cost = {"seconds": self.now() - started, "peak_bytes": self.peak_bytes()}
        return {key: metrics[key] for key in ("psnr", "ssim", "steps", "gaussians", "loop_seconds")} | cost
