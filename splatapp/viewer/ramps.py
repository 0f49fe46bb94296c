"""Colour ramps. Each can be read with red-green colour blindness."""

import numpy as np

Ramp = tuple[str, ...]  # evenly spaced colours

COVERAGE: Ramp = ("#e0202a", "#ff9a2e", "#f4eeb0", "#6cc3e0", "#3069d0")
DEPTH: Ramp = ("#fff3b8", "#8fd68a", "#2aa5a5", "#3563a8", "#2b1d5c")
ERROR: Ramp = ("#000000", "#4a1478", "#c23a66", "#fb8f3c", "#fff8c4")
ALPHA: Ramp = ("#000000", "#ffffff")


def colored(shares: np.ndarray, ramp: Ramp) -> np.ndarray:  # [...] from 0 to 1 -> [..., 3] float32
    stops = np.array([list(bytes.fromhex(color[1:])) for color in ramp]) / 255
    places, levels = np.linspace(0, 1, len(ramp)), np.linspace(0, 1, 256)
    table = np.stack([np.interp(levels, places, channel) for channel in stops.T], axis=1).astype(np.float32)
    return table[np.rint(np.nan_to_num(shares).clip(0, 1) * 255).astype(np.uint8)]
