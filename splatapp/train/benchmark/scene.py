"""A made-up garden: a lawn, some bushes and a hedge, with cameras on a ring. It is the same on every machine."""

import json
import math
from dataclasses import replace
from pathlib import Path

import numpy as np
import torch
from PIL import Image
from torch import Tensor

from splatapp.capture.capture import Capture, open_capture
from splatapp.core.coordinates import Coordinates
from splatapp.core.gaussians import Gaussians, to_params
from splatapp.core.params import MAX_SH_DEGREE, sh_count

VIEWS = 8
_RING, _EYE_HEIGHT, _HEDGE, _HEDGE_HEIGHT, _BUSHES, _BUSH = 3.0, 1.5, 8.0, 5.0, 7, 0.4
_SPARSE_POINTS = 30


def made_up_capture(folder: Path, size: tuple[int, int]) -> Capture:
    """Its photos are of nothing: no kernel's time depends on what they show."""
    Image.radial_gradient("L").resize(size).convert("RGB").save(folder / "0.jpg")
    frames = []
    for view in range(VIEWS):
        (folder / f"{view}.jpg").write_bytes((folder / "0.jpg").read_bytes())
        angle = 2 * math.pi * view / VIEWS
        eye = np.array([_RING * math.cos(angle), _RING * math.sin(angle), _EYE_HEIGHT])
        back, right = eye / np.linalg.norm(eye), np.array([-math.sin(angle), math.cos(angle), 0])
        pose = np.vstack([np.stack([right, np.cross(back, right), back, eye], 1), [0, 0, 0, 1]])
        frames.append({"file_path": f"{view}.jpg", "transform_matrix": pose.tolist()})
    (folder / "transforms.json").write_text(json.dumps({"camera_angle_x": 1.2, "frames": frames}))
    points = _surfaces(_SPARSE_POINTS, np.random.default_rng(0))[0]
    return replace(open_capture(folder), points=points, colors=np.zeros(points.shape, np.uint8))


def made_up_params(count: int, coordinates: Coordinates) -> Tensor:  # [count, P]
    """Sizes are log-normal about the gap between neighbours, as a trained model's are."""
    rng = np.random.default_rng(0)
    points, gaps = _surfaces(count, rng)
    order = np.argsort(np.arctan2(points[:, 1], points[:, 0]))  # in a model too, neighbours are near in memory
    sh = 0.1 * rng.standard_normal((count, sh_count(MAX_SH_DEGREE), 3), dtype=np.float32)
    parameters = {
        "means": (points[order] - coordinates.centre) / coordinates.unit,
        "log_scales": np.log(gaps[order, None] / coordinates.unit) + rng.normal(-0.5, 0.7, (count, 3)),
        "quats": rng.normal(size=(count, 4)),
        "logit_opacities": rng.normal(-0.5, 2.0, count),
        "sh": sh,
    }
    return to_params(Gaussians(**{name: torch.from_numpy(x).float() for name, x in parameters.items()}))


def _surfaces(count: int, rng: np.random.Generator) -> tuple[np.ndarray, np.ndarray]:
    """Points [count, 3], a third on each kind of surface, and the gap [count] around each."""
    turn, along, kind = rng.uniform(0, 2 * math.pi, count), rng.uniform(1e-3, 1, count), np.arange(count) % 3
    around, up = np.stack([np.cos(turn), np.sin(turn), np.zeros(count)], 1), np.array([0, 0, 1.0])
    height = 2 * along[:, None] - 1
    centres = rng.uniform([-1, -1, _BUSH], [1, 1, 2 * _BUSH], (_BUSHES, 3))[rng.integers(_BUSHES, size=count)]
    lawn, hedge = around * _HEDGE * along[:, None], around * _HEDGE + up * _HEDGE_HEIGHT * along[:, None]
    bushes = centres + _BUSH * (around * np.sqrt(1 - height**2) + up * height)
    areas = 2 * math.pi * np.array([_HEDGE**2, _HEDGE * _HEDGE_HEIGHT, 2 * _BUSH**2 * _BUSHES])[kind]
    areas *= np.where(kind == 0, along, 1.0)  # the lawn is densest in the middle
    return np.choose(kind[:, None], [lawn, hedge, bushes]), np.sqrt(3 * areas / count)
