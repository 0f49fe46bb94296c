"""Tries our kernels against the float64 reference, so that one that is wrong on some card never trains."""

import importlib.util
import os
from functools import cache

import torch

from splatapp.core.errors import SplatError
from splatapp.render.checks.agreement import TOLERANCE, reference_errors
from splatapp.render.cuda.build import INSTALL_TRITON, first_cause
from splatapp.render.engine import Engine

NO_TRITON_VARIABLE = "SPLATAPP_NO_TRITON"


def is_triton_turned_off() -> bool:
    return os.environ.get(NO_TRITON_VARIABLE, "") not in ("", "0")


def has_triton() -> bool:
    return importlib.util.find_spec("triton") is not None


def triton_engine(device: torch.device) -> Engine:
    from splatapp.render.cuda.triton_engine import TritonEngine  # late, since Triton may be missing or broken

    return TritonEngine(device)


@cache
def triton_fault(device: torch.device) -> str | None:
    """Why the Triton engine cannot be used on this card, if it cannot."""
    if not has_triton():
        return f"Triton is not installed ({INSTALL_TRITON})"
    # `render_view` gets here under its caller's modes, and the verdict is kept.
    with torch.inference_mode(False), torch.autocast(device.type, enabled=False), torch.device("cpu"):
        try:
            errors = reference_errors(triton_engine(device))
        except Exception as failure:  # such as no C compiler for Triton's launcher, or a card too old for it
            if "out of memory" in str(failure):
                raise
            if not _still_answers(device):
                raise SplatError(
                    f"one of our kernels crashed on this GPU: {first_cause(failure)}\n"
                    f"Set {NO_TRITON_VARIABLE}=1 to use gsplat instead, and report it with `splat doctor`."
                ) from failure
            return first_cause(failure)
    wrong = [f"{stage} off by {error:.2g}" for stage, error in errors.items() if error > TOLERANCE]
    return f"they disagree with the reference ({'; '.join(wrong[:3])})" if wrong else None


def _still_answers(device: torch.device) -> bool:
    """After a bad memory access, all that this process asks of the GPU fails."""
    try:
        return bool(torch.ones((), device=device))
    except RuntimeError:
        return False
