"""What a hook is."""

from abc import ABC, abstractmethod
from dataclasses import dataclass

from splatapp.train.control.flags import StepFlags
from splatapp.train.state import TrainState
from splatapp.train.step.schedule import crosses
from splatapp.train.step.status import StepResult


@dataclass(frozen=True)
class StepSpan:
    """The part of the run that the last step covered. It is the same on every rank."""

    step: int  # steps done
    before: float  # the progress before the step
    after: float  # the progress after it
    results: list[StepResult]  # those that have just arrived; from a GPU they are of earlier steps, or none
    flags: StepFlags  # those that are set in any of the results
    paused: bool = False  # no step was taken: the run is paused, and only `flags` is new

    @property
    def is_last(self) -> bool:
        return self.after >= 1

    @property
    def goes_on(self) -> bool:
        """Whether another step will follow."""
        return not (self.is_last or self.flags.stop)

    def crosses(self, interval: float) -> bool:
        """Whether the step reached a multiple of `interval`, a fraction of the run. The last step never does."""
        return crosses(interval, self.before, self.after)


class Hook(ABC):
    """Every rank runs the same hooks after the same steps, so a hook may call collectives."""

    needs_flush = True  # it must see the state with every step's result applied, so a GPU is waited for first
    needs_room = True  # with `needs_flush`: if a GPU is short of memory, its recorded steps are dropped first
    runs_while_paused = False

    def begin(self, state: TrainState) -> None:  # noqa: B027
        """Called once before the first step of this process, which may be resuming a run."""

    @abstractmethod
    def is_due(self, span: StepSpan) -> bool:
        """It must give the same answer on every rank, and change nothing."""

    @abstractmethod
    def run(self, state: TrainState, span: StepSpan) -> None: ...
