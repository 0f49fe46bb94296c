"""Picks the engine for a device option."""

from collections.abc import Callable

import torch

from splatapp.core.errors import InputError, SplatError
from splatapp.render.engine import Engine


def choose_engine(device: str, warn: Callable[[str], None], gpu: int = 0, gpus: int = 1) -> Engine:
    """`device` is auto, cpu or cuda. `auto` takes the GPU when gsplat works on it, and else says why not.

    This process uses GPU number `gpu`, and the ranks on this machine need `gpus` of them.
    """
    if device != "cpu" and torch.cuda.is_available() and gpus > (present := torch.cuda.device_count()):
        raise InputError(
            f"{gpus} ranks need {gpus} GPUs, and this machine shows {present}. "
            "Start fewer ranks, or share the cores with --device cpu."
        )
    if device == "cuda" or (device == "auto" and torch.cuda.is_available()):
        try:
            return _working_cuda_engine(gpu)
        except SplatError as error:
            if device == "cuda":
                raise
            warn(f"{error}\nCarrying on with the CPU.")
    return engine_for(torch.device("cpu"), torch.float32)


def engine_for(device: torch.device, dtype: torch.dtype) -> Engine:
    """The engine that computes on such tensors. Imports are late because each engine's are heavy."""
    if (device.type, dtype) == ("cuda", torch.float32):
        from splatapp.render.cuda.build import require_gsplat

        require_gsplat()
        from splatapp.render.cuda.engine import CudaEngine

        return CudaEngine(device)
    if (device.type, dtype) == ("cpu", torch.float32):
        from splatapp.render.cpu.engine import CpuEngine

        return CpuEngine()
    if (device.type, dtype) == ("cpu", torch.float64):
        from splatapp.render.reference import ReferenceEngine

        return ReferenceEngine()
    raise ValueError(f"no engine for {dtype} on {device}: use float32 on cpu or cuda, or float64 on cpu")


def _working_cuda_engine(gpu: int) -> Engine:
    from splatapp.render.trial import trial_step

    engine = engine_for(torch.device("cuda", gpu), torch.float32)
    try:
        torch.cuda.set_device(gpu)
        trial_step(engine)
    except RuntimeError as error:  # such as an extension built for another card
        raise SplatError(
            f"gsplat does not run on this GPU: {str(error).splitlines()[0]}\n"
            "Fix that, or train without the GPU: --device cpu"
        ) from error
    return engine
