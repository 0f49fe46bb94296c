"""Picks the engine for a device option."""

import warnings

import torch

from splatapp.core.errors import InputError, SplatError
from splatapp.core.progress import Warn
from splatapp.render.checks.trial import trial_step
from splatapp.render.cuda import selfcheck
from splatapp.render.cuda.build import first_cause, require_gpu, require_gsplat
from splatapp.render.engine import Engine


def choose_engine(device: str, warn: Warn, gpu: int = 0, gpus: int = 1, gpu_engine: str = "auto") -> Engine:
    """`device` is auto, cpu or cuda. `auto` takes the GPU when an engine works on it, and else says why not.

    This process uses GPU number `gpu`, and the ranks on this machine need `gpus` of them.
    """
    check_gpu_count(device, gpus)
    if device == "cuda" or (device == "auto" and torch.cuda.is_available()):
        try:
            return _working_cuda_engine(gpu, gpu_engine, warn)
        except SplatError as error:
            _give_up_on_gpu(device, error, warn)
    return engine_for(torch.device("cpu"), torch.float32)


def build_for_ranks(device: str, ranks: int, warn: Warn, gpu_engine: str = "auto") -> bool:
    """Build gsplat or compile the CPU's kernels once, without opening a GPU. Returns whether the ranks can use GPUs.

    Triton compiles for the card that it finds, so that is left to the ranks.
    """
    check_gpu_count(device, ranks)
    if device == "cuda" or (device == "auto" and torch.cuda.is_available()):
        try:
            require_gpu()
            if gpu_engine != "triton" and not (_tries_triton(gpu_engine) and selfcheck.has_triton()):
                require_gsplat()
        except SplatError as error:
            _give_up_on_gpu(device, error, warn)
        else:
            return True
    trial_step(engine_for(torch.device("cpu"), torch.float32))
    return False


def _give_up_on_gpu(device: str, error: SplatError, warn: Warn) -> None:
    if device == "cuda":
        raise error
    warn(f"{error}\nCarrying on with the CPU.")


def check_gpu_count(device: str, gpus: int) -> None:
    if device != "cpu" and torch.cuda.is_available() and gpus > (present := torch.cuda.device_count()):
        raise InputError(
            f"{gpus} ranks need {gpus} GPUs, and this machine shows {present}. "
            "Start fewer ranks, or share the cores with --device cpu."
        )


def engine_for(device: torch.device, dtype: torch.dtype, warn: Warn = warnings.warn) -> Engine:
    """The engine that computes on such tensors. Imports are late because each engine's are heavy."""
    if (device.type, dtype) == ("cuda", torch.float32):
        return _cuda_engine(device, "auto", warn)
    if (device.type, dtype) == ("cpu", torch.float32):
        from splatapp.render.cpu.engine import CpuEngine

        return CpuEngine()
    if (device.type, dtype) == ("cpu", torch.float64):
        from splatapp.render.reference.engine import ReferenceEngine

        return ReferenceEngine()
    raise ValueError(f"no engine for {dtype} on {device}: use float32 on cpu or cuda, or float64 on cpu")


def _tries_triton(gpu_engine: str) -> bool:
    return gpu_engine == "triton" or (gpu_engine == "auto" and not selfcheck.is_triton_turned_off())


def _cuda_engine(device: torch.device, gpu_engine: str, warn: Warn) -> Engine:
    if _tries_triton(gpu_engine):
        if (fault := selfcheck.triton_fault(device)) is None:
            return selfcheck.triton_engine(device)
        complaint = f"our GPU kernels cannot be used: {fault}"
        if gpu_engine == "triton":
            raise SplatError(f"{complaint}\nSee `splat doctor`, or use gsplat: --set gpu_engine=gsplat")
        warn(
            f"{complaint}\nCarrying on with gsplat, whose results differ slightly from run to run. See `splat doctor`."
        )
    require_gsplat()
    from splatapp.render.cuda.gsplat_engine import GsplatEngine

    return GsplatEngine(device)


def _working_cuda_engine(gpu: int, gpu_engine: str, warn: Warn) -> Engine:
    require_gpu()
    try:
        torch.cuda.set_device(gpu)
        engine = _cuda_engine(torch.device("cuda", gpu), gpu_engine, warn)
        trial_step(engine)
    except RuntimeError as error:  # such as an extension built for another card
        if "out of memory" in str(error):
            raise SplatError(
                f"GPU {gpu} has no free memory. See what holds it with nvidia-smi, choose another card with "
                "CUDA_VISIBLE_DEVICES, or train without the GPU: --device cpu"
            ) from error
        raise SplatError(
            f"training does not run on this GPU: {first_cause(error)}\n"
            "See `splat doctor`, or train without the GPU: --device cpu"
        ) from error
    return engine
