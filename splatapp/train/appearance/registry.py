"""Every appearance stage, in the order in which they apply."""

from splatapp.train.appearance.bilateral_grid import BilateralGrid
from splatapp.train.appearance.exposure import Exposure
from splatapp.train.appearance.mask import IgnoreMask
from splatapp.train.appearance.stage import AppearanceStage
from splatapp.train.appearance.transients import MaskTransients

APPEARANCE_STAGES: list[type[AppearanceStage]] = [
    Exposure,
    BilateralGrid,
    MaskTransients,  # after those, or a change of light would look like something that moved
    IgnoreMask,  # last, so that no other stage changes the pixels that it copies from the photo
]
