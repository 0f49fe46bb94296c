"""Gaussian-splatting reconstruction.

The names here are the whole public Python API. Every submodule is internal, and may change in any release.
"""

import importlib
from typing import TYPE_CHECKING, Any

from splatapp.core.errors import InputError, SplatError
from splatapp.core.version import __version__

if TYPE_CHECKING:
    from splatapp.api import Capture, Step, load_capture, load_model, train_scene
    from splatapp.core.camera import Camera
    from splatapp.core.gaussians import Gaussians
    from splatapp.core.model import Model, Viewpoint
    from splatapp.export.splats import export_splats
    from splatapp.render.differentiable import Rendering, render_view
    from splatapp.train.densify.population import Population
    from splatapp.train.losses.plugin import Target

__all__ = [
    "Camera",
    "Capture",
    "Gaussians",
    "InputError",
    "Model",
    "Population",
    "Rendering",
    "SplatError",
    "Step",
    "Target",
    "Viewpoint",
    "__version__",
    "export_splats",
    "load_capture",
    "load_model",
    "render_view",
    "train_scene",
]

# Imported on first use, so that `splat --help` does not wait for torch.
_HOMES = {
    "Camera": "core.camera",
    "Capture": "api",
    "Gaussians": "core.gaussians",
    "Model": "core.model",
    "Population": "train.densify.population",
    "Rendering": "render.differentiable",
    "Step": "api",
    "Target": "train.losses.plugin",
    "Viewpoint": "core.model",
    "export_splats": "export.splats",
    "load_capture": "api",
    "load_model": "api",
    "render_view": "render.differentiable",
    "train_scene": "api",
}


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'splatapp' has no attribute {name!r}")
    return getattr(importlib.import_module(f"splatapp.{_HOMES[name]}"), name)


def __dir__() -> list[str]:
    return __all__
