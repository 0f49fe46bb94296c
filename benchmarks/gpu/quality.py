"""The PSNR that ten seconds of the training loop reach."""

from benchmarks.gpu.bench import Bench, Results

_LOOP_SECONDS, _PSNR_OF_GARDEN, _AIM = 10.0, 27.2, 0.96


def quality(bench: Bench) -> Results:
    """A time limit would count start-up too, so a first run finds how many steps fit."""
    first = bench.train("quality", steps=bench.quality_steps, max_gaussians=2 * bench.gaussians)
    yield "first", first
    factor = min(_AIM * _LOOP_SECONDS / first["loop_seconds"], 5)
    ours = bench.train("quality", steps=max(1, int(factor * first["steps"])), max_gaussians=2 * bench.gaussians)
    yield "in_ten_seconds", ours
    yield "meets_target_for_garden", ours["psnr"] >= _PSNR_OF_GARDEN and ours["loop_seconds"] <= _LOOP_SECONDS
