"""The colour ramps that show depth, coverage and error in videos, the report and the viewer."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

_LEVELS = 256


@dataclass(frozen=True)
class Ramp:
    """The part of a matplotlib colormap from `start` to `stop`."""

    colormap: str
    start: float = 0.0
    stop: float = 1.0

    def __call__(self, values: np.ndarray) -> np.ndarray:  # [...] -> [..., 3] float32 in 0..1
        """The colour of each value. Values are clipped to 0..1, and NaN counts as 0."""
        return self._table[np.rint(np.nan_to_num(values).clip(0, 1) * (_LEVELS - 1)).astype(np.uint8)]

    @cached_property
    def css(self) -> str:
        """The ramp as a CSS gradient from left to right, for a legend."""
        stops = np.rint(255 * self(np.linspace(0, 1, 17))).astype(np.uint8)
        return f"linear-gradient(90deg,{','.join(f'#{stop.tobytes().hex()}' for stop in stops)})"

    @cached_property
    def _table(self) -> np.ndarray:  # [_LEVELS, 3] float32
        from matplotlib import colormaps  # It is slow to import, and most pictures need no ramp.

        return colormaps[self.colormap](np.linspace(self.start, self.stop, _LEVELS))[:, :3].astype(np.float32)


# These four can be read with red-green colour blindness.
ALPHA = Ramp("gray")  # black to white
COVERAGE = Ramp("RdYlBu", 0.05, 0.95)  # red for few photos, blue for many
DEPTH = Ramp("viridis_r")  # yellow for near, purple for far
ERROR = Ramp("inferno")  # black for no error, yellow for a large one

VIDEO_DEPTH = Ramp("turbo_r", 0.03, 0.97)  # red for near, blue for far
