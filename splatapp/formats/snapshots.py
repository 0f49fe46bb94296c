"""Snapshots: small, lossy copies of a model in training, for the viewer's timeline."""

import json
import re
from pathlib import Path

import safetensors.torch
import torch
from safetensors import SafetensorError, safe_open

from splatapp.core.errors import InputError
from splatapp.core.gaussians import Gaussians
from splatapp.core.model import Model
from splatapp.system.atomic import write_atomically

FORMAT_VERSION = 1
SUFFIX = ".safetensors"


def list_snapshots(root: Path) -> dict[int, Path]:
    """The snapshot files in `root` by step, oldest first."""
    matches = ((re.fullmatch(rf"step-(\d+)\{SUFFIX}", path.name), path) for path in root.glob("step-*"))
    return dict(sorted((int(found[1]), path) for found, path in matches if found))


def write_snapshot(root: Path, step: int, model: Model) -> None:
    """Keep only base colours, and use half precision for all but positions, which makes 36 bytes per Gaussian."""
    gaussians = model.gaussians
    assert model.degrees is not None
    tensors = {
        "means": gaussians.means,
        "log_scales": gaussians.log_scales.half(),
        "quats": torch.nn.functional.normalize(gaussians.quats).half(),
        "logit_opacities": gaussians.logit_opacities.half(),
        "sh": gaussians.sh[:, :1].half(),
        "degrees": model.degrees.clamp(max=2**15 - 1).short(),
    }
    metadata = {
        "format_version": FORMAT_VERSION,
        "origin": model.origin,
        "antialiased": model.antialiased,
        "up": model.up,
    }
    content = safetensors.torch.save(
        {k: v.contiguous() for k, v in tensors.items()}, {"splatapp": json.dumps(metadata)}
    )
    root.mkdir(exist_ok=True)
    write_atomically(root / f"step-{step:07d}{SUFFIX}", content)


def read_snapshot(path: Path) -> Model:
    try:
        with safe_open(path, "pt") as file:
            metadata = json.loads(file.metadata()["splatapp"])
            tensors = {name: file.get_tensor(name) for name in file.keys()}  # noqa: SIM118
        if metadata["format_version"] > FORMAT_VERSION:
            raise InputError(f"{path}: format version {metadata['format_version']} is newer than this splatapp.")
        degrees = tensors.pop("degrees").int()
        return Model(
            gaussians=Gaussians(**{name: values.float() for name, values in tensors.items()}),
            origin=tuple(metadata["origin"]),
            antialiased=metadata["antialiased"],
            up=metadata["up"] and tuple(metadata["up"]),
            degrees=degrees,
        )
    except OSError as error:
        raise InputError(f"{path}: {error.strerror or 'cannot be read'}.") from None
    except (SafetensorError, ValueError, KeyError, TypeError):
        raise InputError(f"{path}: cut short, or not a splatapp snapshot.") from None
