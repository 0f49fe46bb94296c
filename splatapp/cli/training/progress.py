"""Shows training's events in the terminal."""

import math
from contextlib import suppress
from pathlib import Path
from typing import Any, Self

import psutil
from tqdm import tqdm

from splatapp.cli.common.terminal import Bars, refresh_seconds, say, size_in_words, warn
from splatapp.system.shell import quoted
from splatapp.train.events import Event, Finished, Note, Paused, Planned, Saved, Stepped, Stopped, Working
from splatapp.train.plan import Plan

_BAR = "{percentage:3.0f}%|{bar}| {elapsed}, {remaining} left{postfix}"
_BAR_TICKS = 10**6


def _conditions(plan: Plan) -> list[str]:
    """What was found in the photos, and what the run does about it."""
    config, found = plan.config, plan.conditions
    light = {
        "each photo's exposure": config.exposure,
        "vignetting": config.vignetting,
        "bilateral grids": config.bilateral_grid,
    }
    learnt = ", ".join(name for name, is_on in light.items() if is_on)
    of_light, of_sky = (
        f"learning {learnt}" if learnt else "no exposure correction",
        "learning a dome" if config.sky else "no dome",
    )
    if found:
        of_light = (
            f"{'varies' if found.light_varies else 'steady'}, by {found.stops:.2f} stops between photos: {of_light}"
        )
        of_sky = f"in {found.sky_share:.0%} of the photos sampled: {of_sky}"
    cleared = {"floaters": config.remove_floaters, "moving things": config.mask_transients}
    removed = " and ".join(name for name, is_on in cleared.items() if is_on)
    known = {"maps": "the depth maps", "init": "the scan's depths", "points": "the SfM points' depths"}
    shapes = {"the subject alone": config.isolate, "thin surfaces": config.surfaces}
    shapes |= {f"following {words}": config.depth_from == source for source, words in known.items()}
    shape = ", ".join(name for name, is_on in shapes.items() if is_on)
    lines = {"Light": of_light, "Sky": of_sky, "Removing": removed, "Shape": shape}
    return [f"{heading:10}{text}" for heading, text in lines.items() if text]


class Reporter:
    def __init__(self, run: Path, *, silent: bool = False, dry_run: bool = False) -> None:
        self._run, self._silent, self._dry_run = run, silent, dry_run
        self._bar: tqdm[Any] | None = None
        self._loss = math.nan
        self._other_bars = Bars()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._close_bar()
        self._other_bars.close()

    def __call__(self, event: Event) -> None:
        if self._silent:
            return
        with suppress(OSError, UnicodeError):  # a closed pipe or a full log must not end the run
            self._show(event)

    def _show(self, event: Event) -> None:
        if not isinstance(event, Working):
            self._other_bars.close()
        match event:
            case Working(label, done, total):
                self._other_bars(label, done, total)
            case Paused(step, paused):
                say(f"Paused from the viewer at step {step:,}." if paused else "Going on.")
            case Note(text, warning=True):
                warn(text)
            case Note(text):
                say(text)
            case Planned(plan):
                self._describe(plan)
            case Stepped():
                self._advance(event)
            case Saved(checkpoint, requested=True):
                say(f"Saved {checkpoint}.")
            case Stopped(run, step):
                self._close_bar()
                say(f"Stopped and saved at step {step:,}. To go on: splat train --resume {quoted(run)}")
            case Finished(run, metrics):
                self._close_bar()
                if metrics.psnr is not None:
                    scores = f"PSNR {metrics.psnr:.2f} dB, SSIM {metrics.ssim:.3f}"
                    say(f"Held-out photos ({metrics.test_views}): {scores}")
                for label, (psnr, ssim) in metrics.other_scores().items():
                    say(f"  {label}: PSNR {psnr:.2f} dB, SSIM {ssim:.3f}")
                if metrics.skipped_steps:
                    say(f"Steps skipped as not finite: {metrics.skipped_steps:,}")
                stages = metrics.stage_seconds
                parts = ", ".join(f"{name} {seconds:.1f} s" for name, seconds in stages.items())
                taken = f"{sum(stages.values()):.0f} s ({parts})" if stages else f"{metrics.seconds:.0f} s"
                say(f"{run / 'splats.ply'}: {metrics.gaussians:,} Gaussians, {taken}")
                say(f"Open {run / 'report.html'}, or look around: splat view {quoted(run)}")

    def _describe(self, plan: Plan) -> None:
        sizes = sorted({(camera.width, camera.height) for camera in plan.cameras}, key=math.prod)
        size = f"{'up to ' if len(sizes) > 1 else ''}{sizes[-1][0]}x{sizes[-1][1]}"
        split = f"{len(plan.train_views)} to train on, {len(plan.test_views)} held out"
        ranks, each = (f" x {plan.ranks} ranks", " per rank") if plan.ranks > 1 else ("", "")
        length = f"{plan.steps:,} steps" if plan.steps else f"{plan.config.time_limit:g} s"
        say(f"Photos    {split}, at {size} (downscale {plan.config.downscale:g})")
        say(
            f"Training  {length}, batch size {plan.batch_size}, "
            f"at most {plan.max_gaussians:,} Gaussians, on {plan.device_kind}{ranks}"
        )
        for line in _conditions(plan):
            say(line)
        memory, disk = size_in_words(plan.memory_bytes), size_in_words(plan.disk_bytes)
        say(f"Needs     about {memory} of memory{each} and {disk} of disk")
        say(f"Run       {self._run}{' (dry run: nothing is written)' if self._dry_run else ''}")
        if plan.device_kind == "cpu" and plan.memory_bytes > psutil.virtual_memory().total:
            self(Note("that is more memory than there is. Lower --max-gaussians or raise --downscale.", True))

    def _advance(self, event: Stepped) -> None:
        if self._bar is None:
            self._bar = tqdm(
                total=_BAR_TICKS,
                initial=int(event.progress * _BAR_TICKS),
                bar_format=_BAR,
                dynamic_ncols=True,
                mininterval=refresh_seconds(),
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
