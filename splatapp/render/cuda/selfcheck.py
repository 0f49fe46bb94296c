"""Tries each Triton kernel against the gsplat engine, so that a kernel that is wrong on some card never trains."""

import importlib.util
import os
from collections.abc import Callable
from functools import cache

import torch
from torch import Tensor

from splatapp.core.densify_stats import STATS_WIDTH
from splatapp.core.errors import SplatError
from splatapp.core.progress import Warn
from splatapp.render.checks.agreement import TOLERANCE
from splatapp.render.checks.trial import relative_error, trial_scene
from splatapp.render.conventions import RADIUS_X, SPLAT2D_WIDTH
from splatapp.render.cuda.build import INSTALL_TRITON, first_cause
from splatapp.render.cuda.engine import CudaEngine
from splatapp.render.cuda.gsplat_engine import GsplatEngine
from splatapp.render.engine import RGBA, AdamStep, Channel, Frame, LossWeights

NO_TRITON_VARIABLE = "SPLATAPP_NO_TRITON"


def checked_engine(device: torch.device, warn: Warn) -> CudaEngine:
    """The Triton engine if all of its kernels pass the check, and otherwise the gsplat engine."""
    faults = kernel_faults(device)
    if faults and not any(faults.values()):
        return _triton_engine(device)
    if not faults and not _is_turned_off():
        warn(f"Triton is not installed, so the GPU runs slower torch versions of our kernels. Try: {INSTALL_TRITON}")
    for fault in dict.fromkeys(filter(None, faults.values())):
        names = ", ".join(name for name in faults if faults[name] == fault)
        warn(
            f"GPU kernels ({names}): {fault}\nCarrying on with slower torch versions of our kernels. See: splat doctor"
        )
    return GsplatEngine(device)


def _triton_engine(device: torch.device) -> CudaEngine:
    from splatapp.render.cuda.triton_engine import TritonEngine  # late, since Triton may be missing or broken

    return TritonEngine(device)


@cache
def kernel_faults(device: torch.device) -> dict[str, str | None]:
    """What is wrong with each kernel, if anything. Empty without Triton."""
    if _is_turned_off() or importlib.util.find_spec("triton") is None:
        return {}
    return {name: kernel_fault(name, device) for name in KERNEL_CHECKS}


def _is_turned_off() -> bool:
    return os.environ.get(NO_TRITON_VARIABLE, "") not in ("", "0")


def kernel_fault(name: str, device: torch.device) -> str | None:
    """What is wrong with a kernel. A failure of the gsplat engine itself is raised."""
    # `render_view` gets here under its caller's modes, and the verdict is kept.
    with torch.inference_mode(False), torch.autocast(device.type, enabled=False), torch.device("cpu"):
        wanted = KERNEL_CHECKS[name](GsplatEngine(device))
        try:
            error = max(map(relative_error, KERNEL_CHECKS[name](_triton_engine(device)), wanted))
        except torch.OutOfMemoryError:
            raise
        except Exception as failure:  # such as no C compiler for Triton's launcher, or a card too old for it
            if not _still_answers(device):
                raise SplatError(
                    f"our {name} kernel crashed on this GPU: {first_cause(failure)}\n"
                    f"Set {NO_TRITON_VARIABLE}=1 to train without our kernels, and report it with `splat doctor`."
                ) from failure
            return first_cause(failure)
    return None if error <= TOLERANCE else f"results are off by {error:.2g}"


def _still_answers(device: torch.device) -> bool:
    """After a bad memory access, all that this process asks of the GPU fails."""
    try:
        return bool(torch.ones((), device=device))
    except RuntimeError:
        return False


def _noise(engine: CudaEngine, *shape: int) -> Tensor:
    """The same for the same shape, from 0 to 1."""
    return torch.rand(shape, generator=torch.Generator().manual_seed(sum(shape)), dtype=engine.dtype).to(engine.device)


def _project(engine: CudaEngine) -> list[Tensor]:
    params, cameras = trial_scene()
    results = []
    for views, sh_degree, antialiased in ((cameras, 3, False), (cameras[:1], 1, True)):
        projection = engine.project(params.to(engine.device), views, sh_degree, antialiased=antialiased)
        splats2d = projection.splats2d.values
        grad_rows = engine.project_backward(projection, _noise(engine, *splats2d.shape) - 0.5, 0.5)
        # One radius that is rounded the other way is not a fault.
        results += [projection.index.ids, *splats2d[:, :RADIUS_X].T, splats2d[:, RADIUS_X:].sum(0), *grad_rows.T]
    return results


def _splats(engine: CudaEngine) -> list[Tensor]:
    params, (camera, *_) = trial_scene()
    splats2d = GsplatEngine(engine.device).project(params.to(engine.device), [camera], 0).splats2d.values
    ids = _noise(engine, len(splats2d)).argsort().int()
    frame, saved = engine.rasterise(splats2d, ids, camera, channels=RGBA | Channel.DEPTH)
    upstream = _noise(engine, 5, camera.height, camera.width) - 0.5
    return [frame.color, *engine.rasterise_backward(saved, Frame(upstream[:3], upstream[3], upstream[4])).T]


def _loss(engine: CudaEngine) -> list[Tensor]:
    results: list[Tensor] = []
    for height, width in ((33, 13), (2, 50)):  # each crosses an edge between programs
        color = _noise(engine, height, width, 4)[..., :3].permute(2, 0, 1)  # as gsplat lays it out
        photo = (color * 200 + _noise(engine, *color.shape) * 55).byte()
        results += engine.loss(color, photo, LossWeights(0.3, 1.0, 0.7))
    return results


def _scatter(engine: CudaEngine) -> list[Tensor]:
    params, cameras = trial_scene()
    index = engine.with_own_scatter(GsplatEngine(engine.device).project(params.to(engine.device), cameras, 0).index)
    return [index.sum(_noise(engine, len(index.ids), 40))]


def _index_and_gates(engine: CudaEngine) -> tuple[Tensor, Tensor]:
    index = torch.arange(1, 200, 2, dtype=torch.int32, device=engine.device)
    return index, torch.tensor([True, False, True], device=engine.device)


def _densify_stats(engine: CudaEngine) -> list[Tensor]:
    (index, gates), stats = _index_and_gates(engine), _noise(engine, 200, STATS_WIDTH)
    for turn, gate in enumerate(gates):
        engine.accumulate_stats(
            stats, index, _noise(engine, len(index), SPLAT2D_WIDTH) ** 3, trial_scene()[1][0], 4, turn > 0, gate
        )
    return list(stats.T)


def _adam(engine: CudaEngine) -> list[Tensor]:
    (index, gates), params, moments = _index_and_gates(engine), _noise(engine, 200, 64), _noise(engine, 200, 2, 64)
    for gate, columns in zip(gates, (24, 64, 64), strict=True):
        gradients = _noise(engine, len(index), columns) * 8 - 4
        gradients[0, 0] = torch.nan
        engine.adam(params, moments, index, gradients, AdamStep(torch.linspace(0.1, 1, columns), 0.8, 0.9, 0.1, gate))
    return [params, *moments.unbind(1)]


# By the module in `kernels` that each one tries. A check takes its inputs from the gsplat engine.
KERNEL_CHECKS: dict[str, Callable[[CudaEngine], list[Tensor]]] = {
    "project": _project,
    "splats": _splats,
    "loss": _loss,
    "scatter": _scatter,
    "densify_stats": _densify_stats,
    "adam": _adam,
}
