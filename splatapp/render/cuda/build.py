"""Finds out whether gsplat's CUDA extension works, before any data is loaded."""

import importlib
from contextlib import ExitStack, suppress

import torch
from filelock import FileLock
from platformdirs import user_cache_path

from splatapp.core.errors import InputError, SplatError

_WAY_OUT = "Fix that, or train without the GPU: --device cpu"


def require_gsplat() -> None:
    """Load gsplat's extension, building it on first use, or say why that cannot be done."""
    if not torch.cuda.is_available():
        # Checked first: with nvcc at hand, gsplat would start a long build that cannot succeed.
        cause = "torch sees no NVIDIA GPU" if torch.version.cuda else "this build of torch has no CUDA support"
        raise InputError(f"--device cuda: {cause}. {_WAY_OUT}")
    try:
        with ExitStack() as stack:
            # gsplat deletes another process's half-finished build, so ranks that torchrun started take turns.
            with suppress(OSError, NotImplementedError):
                folder = user_cache_path("splatapp", appauthor=False, ensure_exists=True)
                stack.enter_context(FileLock(folder / "gsplat-build.lock"))
            extension = importlib.import_module("gsplat.cuda._backend")._C
    except Exception as error:
        raise SplatError(f"gsplat's CUDA extension failed to build: {_first_cause(error)}\n{_WAY_OUT}") from error
    if extension is None:
        raise SplatError(
            f"gsplat needs the CUDA {torch.version.cuda} toolkit to build, and found no nvcc on PATH or under "
            f"CUDA_HOME.\n{_WAY_OUT}"
        )


def _first_cause(error: Exception) -> str:
    """A failed build's message is the whole compiler log."""
    lines = [line.strip() for line in str(error).splitlines() if line.strip()] or [type(error).__name__]
    complaints = [line for line in lines if "error:" in line or "fatal" in line or "error C" in line]
    return (complaints or lines)[0][:400]
