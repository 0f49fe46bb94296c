"""The views of one step, with their cameras as that step sees them."""

from dataclasses import dataclass

from splatapp.config.options import Config
from splatapp.core.camera import Camera
from splatapp.train.appearance.background import training_background
from splatapp.train.corrections.poses import refined_camera
from splatapp.train.images.cache import ImageCache
from splatapp.train.scene import Scene, shrunk_camera
from splatapp.train.state import TrainState
from splatapp.train.step.objective_part import TrainingView
from splatapp.train.step.sampler import Visit
from splatapp.train.step.schedule import shrink_factor


@dataclass(frozen=True)
class Batch:
    """The same on every rank. An item is a place in the batch."""

    visits: list[Visit]
    cameras: list[Camera]  # with refined poses, at the size trained on
    shrink: int  # the factor by which the photos' sides are divided
    step: int  # steps done before this one
    progress: float
    seed: int

    def __len__(self) -> int:
        return len(self.visits)

    def training_view(self, item: int, images: ImageCache) -> TrainingView:
        """Only for the rank that holds this item's photo."""
        view = self.visits[item].view
        photo = images.on_device(view, self.shrink)
        background = training_background(photo, view, self.seed, self.step)
        pixels = photo.over(background)
        return TrainingView(view, self.cameras[item], self.shrink, photo, background, pixels, self.progress)


def make_batch(visits: list[Visit], state: TrainState, scene: Scene, config: Config) -> Batch:
    counters = state.counters
    shrink = shrink_factor(config, counters.progress, scene.smallest_side)
    cameras = [shrunk_camera(refined_camera(scene, state.corrections, visit.view), shrink) for visit in visits]
    return Batch(visits, cameras, shrink, counters.step, counters.progress, config.seed)
