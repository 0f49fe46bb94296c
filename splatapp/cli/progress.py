"""Shows training's events in the terminal."""

import math
import os
import shlex
import subprocess
import sys
from contextlib import suppress
from pathlib import Path
from typing import Any, Self

import psutil
from tqdm import tqdm

from splatapp.train.events import Event, Finished, Note, Planned, Saved, Stepped, Stopped
from splatapp.train.plan import Plan

_BAR = "{percentage:3.0f}%|{bar}| {elapsed}, {remaining} left{postfix}"
_BAR_TICKS = 10**6


class Reporter:
    def __init__(self, run: Path, *, silent: bool = False, dry_run: bool = False) -> None:
        self._run, self._silent, self._dry_run = run, silent, dry_run
        self._bar: tqdm[Any] | None = None
        self._loss = math.nan

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._close_bar()

    def __call__(self, event: Event) -> None:
        if self._silent:
            return
        with suppress(OSError, UnicodeError):  # a closed pipe or a full log must not end the run
            self._show(event)

    def _show(self, event: Event) -> None:
        match event:
            case Note(text, warning=True):
                tqdm.write(f"warning: {text}", file=sys.stderr)
            case Note(text):
                _say(text)
            case Planned(plan):
                self._describe(plan)
            case Stepped():
                self._advance(event)
            case Saved(checkpoint, requested=True):
                _say(f"Saved {checkpoint}.")
            case Stopped(run, step):
                self._close_bar()
                _say(f"Stopped and saved at step {step:,}. To go on: splat train --resume {_quoted(run)}")
            case Finished(run, metrics):
                self._close_bar()
                if metrics["psnr"] is not None:
                    scores = f"PSNR {metrics['psnr']:.2f} dB, SSIM {metrics['ssim']:.3f}"
                    _say(f"Held-out photos ({metrics['test_views']}): {scores}")
                if metrics["skipped_steps"]:
                    _say(f"Steps skipped as not finite: {metrics['skipped_steps']:,}")
                _say(f"{run / 'splats.ply'}: {metrics['gaussians']:,} Gaussians, {metrics['seconds']:.0f} s")

    def _describe(self, plan: Plan) -> None:
        sizes = sorted({(camera.width, camera.height) for camera in plan.cameras}, key=math.prod)
        size = f"{'up to ' if len(sizes) > 1 else ''}{sizes[-1][0]}x{sizes[-1][1]}"
        split = f"{len(plan.train_views)} to train on, {len(plan.test_views)} held out"
        ranks, each = (f" x {plan.ranks} ranks", " per rank") if plan.ranks > 1 else ("", "")
        length = f"{plan.steps:,} steps" if plan.steps else f"{plan.config.time_limit:g} s"
        _say(f"Photos    {split}, at {size} (downscale {plan.config.downscale:g})")
        _say(
            f"Training  {length}, batch size {plan.batch_size}, "
            f"at most {plan.max_gaussians:,} Gaussians, on {plan.engine}{ranks}"
        )
        _say(f"Needs     about {_size(plan.memory_bytes)} of memory{each} and {_size(plan.disk_bytes)} of disk")
        _say(f"Run       {self._run}{' (dry run: nothing is written)' if self._dry_run else ''}")
        if plan.engine == "cpu" and plan.memory_bytes > psutil.virtual_memory().total:
            self(Note("that is more memory than there is. Lower --max-gaussians or raise --downscale.", True))

    def _advance(self, event: Stepped) -> None:
        if self._bar is None:
            # A log file gets a line now and then, not ten a second.
            interval = 0.1 if sys.stderr.isatty() else 10.0
            self._bar = tqdm(
                total=_BAR_TICKS,
                initial=int(event.progress * _BAR_TICKS),
                bar_format=_BAR,
                dynamic_ncols=True,
                mininterval=interval,
                smoothing=0.05,
            )
        if math.isfinite(event.loss):
            self._loss = event.loss if math.isnan(self._loss) else 0.98 * self._loss + 0.02 * event.loss
        state = f"step {event.step:,}, loss {self._loss:.4f}, {event.gaussians:,} Gaussians"
        self._bar.set_postfix_str(state, refresh=False)
        self._bar.update(int(event.progress * _BAR_TICKS) - self._bar.n)

    def _close_bar(self) -> None:
        if self._bar is not None:
            bar, self._bar = self._bar, None
            bar.close()


def _say(text: str) -> None:
    tqdm.write(text, file=sys.stdout)
    sys.stdout.flush()


def _size(count: int) -> str:
    return f"{count / 1e9:.1f} GB" if count >= 1e9 else f"{math.ceil(count / 1e6)} MB"


def _quoted(path: Path) -> str:
    return subprocess.list2cmdline([path]) if os.name == "nt" else shlex.quote(str(path))
