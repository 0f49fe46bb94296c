"""The real spherical harmonics to degree 3, in the order and signs of 3DGS files."""

from math import pi, sqrt
from typing import Any

# Normalising factors, by degree and |order|.
K00 = sqrt(1 / (4 * pi))
K1 = sqrt(3 / (4 * pi))
K20, K21, K22 = sqrt(5 / (16 * pi)), sqrt(15 / (4 * pi)), sqrt(15 / (16 * pi))
K30, K31, K32, K33 = sqrt(7 / (16 * pi)), sqrt(21 / (32 * pi)), sqrt(105 / (16 * pi)), sqrt(35 / (32 * pi))


def sh_basis(x: Any, y: Any, z: Any) -> tuple[Any, ...]:
    """The 16 basis functions at a unit direction. Plain arithmetic, so tensors and Lanes both serve."""
    xx, yy, zz = x * x, y * y, z * z
    return (
        0.0 * x + K00,
        -K1 * y,
        K1 * z,
        -K1 * x,
        K21 * x * y,
        -K21 * y * z,
        K20 * (3.0 * zz - 1.0),
        -K21 * x * z,
        K22 * (xx - yy),
        -K33 * y * (3.0 * xx - yy),
        2.0 * K32 * x * y * z,
        -K31 * y * (5.0 * zz - 1.0),
        K30 * z * (5.0 * zz - 3.0),
        -K31 * x * (5.0 * zz - 1.0),
        K32 * z * (xx - yy),
        -K33 * x * (xx - 3.0 * yy),
    )
