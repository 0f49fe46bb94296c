"""Seeded random scenes, and the comparison of an engine with the reference."""

from dataclasses import dataclass

import numpy as np
import torch
from scipy.spatial.transform import Rotation

from splatapp.core.camera import Camera
from splatapp.core.gaussians import Gaussians, to_params
from splatapp.core.params import LOG_SCALES, LOGIT_OPACITY, MEANS, QUATS, SH, sh_count
from splatapp.render.conventions import ABSGRAD, WEIGHT
from splatapp.render.engine import RGBA, Channel, Frame
from splatapp.render.reference.engine import ReferenceEngine, borderline_pixels

REFERENCE = ReferenceEngine()
PARAMETERS = {
    "means": MEANS,
    "log_scales": LOG_SCALES,
    "quats": QUATS,
    "logit_opacities": LOGIT_OPACITY,
    "sh": slice(SH, None),
}


def random_camera(rng, width, height):
    """Looks at the origin from about 4 away, with an off-centre principal point."""
    viewmat = np.eye(4)
    viewmat[:3, :3] = Rotation.from_quat(rng.normal(size=4)).as_matrix()
    viewmat[:3, 3] = rng.normal(size=3) * 0.1 + [0, 0, 4]
    fx, fy = max(width, height) * rng.uniform(0.8, 1.3, 2)
    cx, cy = rng.uniform(0.35, 0.65, 2) * [width, height]
    return Camera(viewmat=viewmat, fx=fx, fy=fy, cx=cx, cy=cy, width=width, height=height)


def random_params(rng, count, sh_degree=3, kind="plain"):
    """[count, P] float32."""
    means = rng.normal(size=(count, 3)) * (4.0 if kind == "surrounding" else 0.9)
    log_scales = rng.uniform(-4, -1, (count, 3))
    logits = rng.normal(size=count) * 2.5
    if kind == "huge":
        log_scales[::5] = rng.uniform(0, 4, log_scales[::5].shape)
    if kind == "needles":
        log_scales = rng.permuted(rng.uniform([0, -12, -12], [2, -7, -7], (count, 3)), axis=1)
    if kind == "opaque":
        log_scales, logits = rng.uniform(-1.5, 0, (count, 3)), rng.uniform(0, 12, count)
    if kind == "clones":
        means[count // 2 :] = means[: count - count // 2]
    parameters = {
        "means": means,
        "log_scales": log_scales,
        "quats": rng.normal(size=(count, 4)),
        "logit_opacities": logits,
        "sh": rng.normal(size=(count, sh_count(sh_degree), 3)) * 0.5,
    }
    return to_params(Gaussians(**{name: torch.tensor(x, dtype=torch.float32) for name, x in parameters.items()}))


@dataclass
class Outcome:
    image: torch.Tensor  # [5, H, W] colour, alpha, depth
    gradients: dict


def draw_and_differentiate(engine, params, ids, camera, sh_degree, background, upstream, antialiased=False):
    params, upstream = (x.to(engine.device, engine.dtype) for x in (params, upstream))
    projection = engine.project(params, [camera], sh_degree, antialiased=antialiased)
    row_ids = projection.index.gather(ids.to(engine.device))
    frame, saved = engine.rasterise(
        projection.splats2d.values, row_ids, camera, background, channels=RGBA | Channel.DEPTH
    )
    grad_splats2d = engine.rasterise_backward(saved, Frame(upstream[:3], upstream[3], upstream[4]))
    grad_gaussian = projection.index.scatter(engine.project_backward(projection, grad_splats2d)).cpu().double()
    measured = projection.index.scatter(grad_splats2d).cpu().double()
    gradients = {name: grad_gaussian[:, columns] for name, columns in PARAMETERS.items()}
    gradients |= {"weight": measured[:, WEIGHT], "absgrad": measured[:, ABSGRAD]}
    return Outcome(torch.cat([frame.color, frame.alpha[None], frame.depth[None]]).cpu().double(), gradients)


def disagreement(engine, rng, params, camera, sh_degree, rounding=1e-4, antialiased=False):
    """The largest image error, each gradient's relative L2 error, and the share of pixels left out."""
    ids = torch.tensor(rng.permutation(len(params)), dtype=torch.int32)
    exact = REFERENCE.project(params.double(), [camera], sh_degree, antialiased=antialiased)
    left_out = borderline_pixels(exact.splats2d.values, exact.index.gather(ids), camera, rounding)
    upstream = torch.tensor(rng.normal(size=(5, camera.height, camera.width))).float() * ~left_out
    arguments = params, ids, camera, sh_degree, tuple(rng.uniform(size=3)), upstream, antialiased
    ours, theirs = draw_and_differentiate(engine, *arguments), draw_and_differentiate(REFERENCE, *arguments)
    errors = (ours.image - theirs.image).abs() * ~left_out
    errors[4] /= theirs.image[4].clamp(min=1)  # depth is a length, so its error is relative
    relative = {
        name: float((ours.gradients[name] - wanted).norm() / wanted.norm().clamp(min=1e-6))
        for name, wanted in theirs.gradients.items()
    }
    return float(errors.max()), relative, float(left_out.double().mean())
