"""Every appearance stage, in the order in which they apply."""

from splatapp.train.appearance.exposure import Exposure
from splatapp.train.appearance.mask import IgnoreMask
from splatapp.train.appearance.stage import AppearanceStage

APPEARANCE_STAGES: list[type[AppearanceStage]] = [
    Exposure,
    IgnoreMask,  # last, so that no other stage changes the pixels that it copies from the photo
]
