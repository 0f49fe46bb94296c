"""The lens models that poses are recovered with, a fisheye's first guess, and when to try again with another."""

import math
from collections.abc import Mapping
from typing import NamedTuple

# A fisheye's two terms are fitted to rays within 90 degrees, and more would not hold beyond.
ORDINARY, FISHEYE, SPHERE = "SIMPLE_RADIAL", "RADIAL_FISHEYE", "EQUIRECTANGULAR"
_ACROSS_CIRCLE, _ACROSS_DIAGONAL = math.radians(185), math.radians(160)  # what fisheyes usually see
_BARREL = 0.1  # by how much of its radius a lens draws in the corners
_BAD_GUESS = 0.05


class Fit(NamedTuple):
    """A camera of the working copies."""

    model: str
    width: int
    height: int
    params: list[float]  # the focal length, the principal point, and the terms


def fisheye_focal(size: tuple[int, int], radius: float | None) -> float:
    """`radius` is that of its circle, in pixels."""
    return 2 * radius / _ACROSS_CIRCLE if radius else math.hypot(*size) / _ACROSS_DIAGONAL


def second_guesses(first: Mapping[str, Fit], fitted: Mapping[str, Fit], failed: bool, may_swap: bool) -> dict[str, Fit]:
    """The cameras to change for another attempt, by id. `fitted` is what became of the `first` guesses."""
    changed = {}
    for key, guess in first.items():
        fit = guess if failed else fitted.get(key, guess)
        if guess.model == SPHERE:
            continue
        focal, centre, size = fit.params[0], fit.params[1:3], (guess.width, guess.height)
        if guess.model == ORDINARY and may_swap:
            if failed or -fit.params[3] * (math.hypot(*size) / 2 / focal) ** 2 > _BARREL:
                focal = fisheye_focal(size, None) if failed else focal
                changed[key] = guess._replace(model=FISHEYE, params=[focal, *centre, 0, 0])
        elif guess.model == FISHEYE and failed and may_swap:
            changed[key] = guess._replace(model=ORDINARY, params=[max(size), size[0] / 2, size[1] / 2, 0])
        elif guess.model == FISHEYE and abs(math.log(focal / guess.params[0])) > _BAD_GUESS:
            changed[key] = fit  # The matches were checked against the guess, which threw out good ones.
    return changed
