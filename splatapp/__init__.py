"""Gaussian-splatting reconstruction.

The names here are the whole public Python API. Every submodule is internal, and may change in any release.
"""

import importlib
from typing import TYPE_CHECKING, Any

from splatapp.core.errors import InputError, SplatError
from splatapp.core.version import __version__

if TYPE_CHECKING:
    from splatapp.core.camera import Camera
    from splatapp.core.gaussians import Gaussians
    from splatapp.render.differentiable import Rendering, render_view

__all__ = ["Camera", "Gaussians", "InputError", "Rendering", "SplatError", "__version__", "render_view"]

# Imported on first use, so that `splat --help` does not wait for torch.
_HOMES = {
    "Camera": "core.camera",
    "Gaussians": "core.gaussians",
    "Rendering": "render.differentiable",
    "render_view": "render.differentiable",
}


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'splatapp' has no attribute {name!r}")
    return getattr(importlib.import_module(f"splatapp.{_HOMES[name]}"), name)
