"""Moves Gaussians between the axis conventions of file formats, which differ only in signs."""

import math
from dataclasses import replace

from splatapp.core.gaussians import Gaussians
from splatapp.core.model import Vector

# From a PLY's axes (y down) to glTF's (y up): half a turn about z, as in PlayCanvas's tools.
GLTF_SIGNS: Vector = (-1.0, -1.0, 1.0)
# The axes in which each spherical harmonic is odd, so that negating one of them negates its coefficient.
_ODD_IN = ("", "y", "z", "x", "xy", "yz", "", "xz", "", "y", "xyz", "y", "z", "x", "z", "x")


def flipped(g: Gaussians, signs: Vector) -> Gaussians:
    """The Gaussians with each axis multiplied by its sign, and their rotations and harmonics to match."""
    x, y, z = signs
    if signs == (1, 1, 1):
        return g
    parities = [math.prod(signs["xyz".index(axis)] for axis in axes) for axes in _ODD_IN[: g.sh.shape[1]]]
    return replace(
        g,
        means=g.means * g.means.new_tensor(signs),
        quats=g.quats * g.quats.new_tensor([1, y * z, x * z, x * y]),
        sh=g.sh * g.sh.new_tensor(parities)[:, None],
    )


def flipped_vector(vector: Vector, signs: Vector) -> Vector:
    x, y, z = (value * sign + 0.0 for value, sign in zip(vector, signs, strict=True))
    return x, y, z
