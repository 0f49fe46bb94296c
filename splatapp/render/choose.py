"""Picks the engine for a device option."""

import warnings
from collections.abc import Callable

import torch

from splatapp.core.errors import InputError, SplatError
from splatapp.render.checks.trial import trial_step
from splatapp.render.cuda.build import first_cause, require_gsplat
from splatapp.render.engine import Engine


def choose_engine(device: str, warn: Callable[[str], None], gpu: int = 0, gpus: int = 1) -> Engine:
    """`device` is auto, cpu or cuda. `auto` takes the GPU when gsplat works on it, and else says why not.

    This process uses GPU number `gpu`, and the ranks on this machine need `gpus` of them.
    """
    check_gpu_count(device, gpus)
    if device == "cuda" or (device == "auto" and torch.cuda.is_available()):
        try:
            return _working_cuda_engine(gpu, warn)
        except SplatError as error:
            _give_up_on_gpu(device, error, warn)
    return engine_for(torch.device("cpu"), torch.float32)


def build_for_ranks(device: str, ranks: int, warn: Callable[[str], None]) -> bool:
    """Build gsplat or compile the kernels once, without opening a GPU. Returns whether the ranks can use GPUs."""
    check_gpu_count(device, ranks)
    if device == "cuda" or (device == "auto" and torch.cuda.is_available()):
        try:
            require_gsplat()
        except SplatError as error:
            _give_up_on_gpu(device, error, warn)
        else:
            return True
    trial_step(engine_for(torch.device("cpu"), torch.float32))
    return False


def _give_up_on_gpu(device: str, error: SplatError, warn: Callable[[str], None]) -> None:
    if device == "cuda":
        raise error
    warn(f"{error}\nCarrying on with the CPU.")


def check_gpu_count(device: str, gpus: int) -> None:
    if device != "cpu" and torch.cuda.is_available() and gpus > (present := torch.cuda.device_count()):
        raise InputError(
            f"{gpus} ranks need {gpus} GPUs, and this machine shows {present}. "
            "Start fewer ranks, or share the cores with --device cpu."
        )


def engine_for(device: torch.device, dtype: torch.dtype, warn: Callable[[str], None] = warnings.warn) -> Engine:
    """The engine that computes on such tensors. Imports are late because each engine's are heavy."""
    if (device.type, dtype) == ("cuda", torch.float32):
        require_gsplat()
        from splatapp.render.cuda.selfcheck import checked_engine

        return checked_engine(device, warn)
    if (device.type, dtype) == ("cpu", torch.float32):
        from splatapp.render.cpu.engine import CpuEngine

        return CpuEngine()
    if (device.type, dtype) == ("cpu", torch.float64):
        from splatapp.render.reference.engine import ReferenceEngine

        return ReferenceEngine()
    raise ValueError(f"no engine for {dtype} on {device}: use float32 on cpu or cuda, or float64 on cpu")


def _working_cuda_engine(gpu: int, warn: Callable[[str], None]) -> Engine:
    require_gsplat()
    try:
        torch.cuda.set_device(gpu)
        engine = engine_for(torch.device("cuda", gpu), torch.float32, warn)
        trial_step(engine)
    except RuntimeError as error:  # such as an extension built for another card
        if "out of memory" in str(error):
            raise SplatError(
                f"GPU {gpu} has no free memory. See what holds it with nvidia-smi, choose another card with "
                "CUDA_VISIBLE_DEVICES, or train without the GPU: --device cpu"
            ) from error
        raise SplatError(
            f"gsplat does not run on this GPU: {first_cause(error)}\n"
            "See `splat doctor`, or train without the GPU: --device cpu"
        ) from error
    return engine
