"""Toy formats: a splat file of positions alone, a splat format of two files, and a mesh file of one line."""

import numpy as np

from splatapp.core.model import Model
from splatapp.formats.guards import from_arrays
from splatapp.formats.registry import SplatFormat


def encode(model, warn):
    yield b"TOY!"
    yield model.gaussians.means.numpy().astype("<f4").tobytes()


def read(path, warn):
    means = np.frombuffer(path.read_bytes()[4:], "<f4").reshape(-1, 3)
    count = len(means)
    gaussians = from_arrays(
        means=means,
        log_scales=np.zeros((count, 3)),
        quats=np.ones((count, 4)),
        logit_opacities=np.zeros(count),
        sh=np.zeros((count, 1, 3)),
    )
    return Model(gaussians=gaussians)


def write_two_files(path, model, warn):
    path.with_name("level-0.toy").write_bytes(b"".join(encode(model, warn)))
    path.write_text('["level-0.toy"]')


def encode_mesh(mesh, path):
    yield b"%d triangles" % len(mesh.triangles)


TOY = SplatFormat(name="Toy", encode=encode, read=read, recognise=lambda path, start: start.startswith(b"TOY!"))
TOY_LEVELS = SplatFormat(name="Toy levels", write=write_two_files)
