"""How long a run trains and how large its model grows, where its options leave that open."""

from typing import NamedTuple


class Effort(NamedTuple):
    """What the `balanced` preset spends on one kind of device."""

    most_pixels: float  # per photo
    epochs: int
    photos_trained: tuple[int, int]  # the fewest and most, counting each visit
    density: float  # Gaussians per (total pixels)^(3/4): photos overlap, so detail grows slower than pixels
    gaussians: tuple[int, int]


class Preset(NamedTuple):
    """Factors on a balanced run."""

    photos_trained: float
    gaussians: float
    pixels: float
    fewest_photos_trained: int = 1  # a small capture gains by more epochs, and a large one by more Gaussians


class Sizing(NamedTuple):
    efforts: dict[str, Effort]  # by kind of device
    presets: dict[str, Preset]


SIZING = Sizing(
    {
        "cpu": Effort(0.6e6, 20, (800, 10_000), 0.9, (20_000, 1_250_000)),
        "cuda": Effort(2.1e6, 60, (7000, 60_000), 2.0, (100_000, 3_000_000)),
    },
    {"fast": Preset(0.2, 0.3, 0.5), "balanced": Preset(1, 1, 1), "quality": Preset(1.5, 2, 3, 5000)},
)
# The first release's, by which the command that began one of its runs is recognised.
EARLIER_SIZING = Sizing(
    {
        "cpu": Effort(0.6e6, 30, (800, 10_000), 0.5, (20_000, 500_000)),
        "cuda": Effort(2.1e6, 60, (7000, 60_000), 2.0, (100_000, 3_000_000)),
    },
    {"fast": Preset(1 / 3, 0.5, 0.5), "balanced": Preset(1, 1, 1), "quality": Preset(2.5, 1.5, 3)},
)
