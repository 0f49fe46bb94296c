"""The views of one step, with their cameras as that step sees them."""

from dataclasses import dataclass

from splatapp.config.options import Config
from splatapp.core.camera import Camera
from splatapp.parallel.group import Group
from splatapp.train.corrections.poses import refined_camera
from splatapp.train.images.cache import Key
from splatapp.train.scene import Scene, shrunk_camera
from splatapp.train.state import TrainState
from splatapp.train.step.sampler import ViewSampler, Visit
from splatapp.train.step.schedule import shrink_factor

_STEPS_PREFETCHED = 4


@dataclass(frozen=True)
class Batch:
    """The same on every rank. An item is a place in the batch."""

    visits: list[Visit]
    upcoming: list[list[Visit]]  # those of the next few steps
    cameras: list[Camera]  # with refined poses, at the size trained on
    shrink: int  # the factor by which the photos' sides are divided
    step: int  # steps done before this one
    progress: float
    seed: int

    def __len__(self) -> int:
        return len(self.visits)

    def upcoming_photos(self, group: Group) -> list[list[Key]]:
        """For each of the next few steps, the photos that this rank will need."""
        return [[(visit.view, self.shrink) for visit in visits[group.rank :: group.size]] for visits in self.upcoming]


def next_batch(sampler: ViewSampler, state: TrainState, scene: Scene, config: Config) -> Batch:
    counters = state.counters
    visits, *upcoming = (sampler.visits(counters.step + ahead) for ahead in range(1 + _STEPS_PREFETCHED))
    shrink = shrink_factor(config, counters.progress, scene.smallest_side)
    cameras = [shrunk_camera(refined_camera(scene, state.corrections, visit.view), shrink) for visit in visits]
    return Batch(visits, upcoming, cameras, shrink, counters.step, counters.progress, config.seed)
