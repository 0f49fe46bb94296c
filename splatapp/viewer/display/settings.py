"""What the user of a browser tab has chosen to see: the display mode, the background and the filters."""

from dataclasses import dataclass

import numpy as np
from viser.transforms import SO3

from splatapp.core.model import Vector
from splatapp.render.engine import BLACK, Color

COLOUR, DEPTH, ALPHA, COVERAGE = MODES = ("Colour", "Depth", "Alpha", "Coverage")
BACKGROUNDS: dict[str, Color] = {"Black": BLACK, "Grey": (0.5, 0.5, 0.5), "White": (1.0, 1.0, 1.0)}
FULL_COVERAGE = 16  # The Coverage mode's ramp ends at this view degree.


@dataclass(frozen=True)
class CropBox:
    """A rotated box in viewer space."""

    centre: Vector
    wxyz: tuple[float, float, float, float]
    size: Vector

    def contains(self, points: np.ndarray) -> np.ndarray:  # [N, 3] -> [N] bool
        along_edges = (points - self.centre) @ SO3(np.array(self.wxyz)).normalize().as_matrix()
        return (2 * np.abs(along_edges) <= self.size).all(1)


@dataclass(frozen=True)
class DisplaySettings:
    mode: str = COLOUR  # one of MODES
    background: Color = BLACK
    min_opacity: float = 0.0
    min_view_degree: int = 0  # Gaussians that fewer training photos see are hidden.
    crop: CropBox | None = None
