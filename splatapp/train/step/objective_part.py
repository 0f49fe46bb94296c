"""What loss terms and appearance stages have in common."""

from abc import ABC, abstractmethod
from dataclasses import dataclass

from torch import Tensor

from splatapp.config.options import Config
from splatapp.core.camera import Camera
from splatapp.core.photo import Photo
from splatapp.render.engine import RGBA, Channel
from splatapp.train.context import Context


@dataclass(frozen=True)
class TrainingView:
    """One photo of a step's batch, on the engine's device."""

    index: int  # among the scene's views
    camera: Camera  # in training coordinates, with its pose refined, at the size of `pixels`
    shrink: int  # 2 while the run trains on half-size photos, and then 1
    photo: Photo
    background: Tensor  # [3] behind the render and `pixels`
    pixels: Tensor  # [3, H, W] uint8: the photo over the background
    progress: float  # the fraction of the run that is done


class ObjectivePart(ABC):
    """Each rank makes one instance, and so does a resumed run. Its attributes are not saved."""

    channels: Channel = RGBA  # what it needs rasterised
    # Whether a CUDA graph can repeat it. It must then never wait for the device, upload to it or draw random
    # numbers, and may read of a `TrainingView` only the tensors, their shapes and `shrink`.
    is_replayable = False

    def __init__(self, context: Context) -> None:
        self.context = context

    @staticmethod
    @abstractmethod
    def is_enabled(config: Config) -> bool:
        """Whether a run with these options uses it."""
