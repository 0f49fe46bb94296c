"""The control flags as they stood at one step. They travel with the step's status, so all ranks act together."""

from collections.abc import Iterable, Sequence
from typing import NamedTuple

from splatapp.core.control import ControlFlags


class StepFlags(NamedTuple):
    stop: bool = False
    save: bool = False
    preview: bool = False
    pause: bool = False
    checkpoint_overdue: bool = False  # by rank 0's clock


NO_FLAGS = StepFlags()


def take_flags(control: ControlFlags, checkpoint_overdue: bool = False) -> StepFlags:
    """This rank's flags. `save` and `preview` are cleared only if they were read as set, so none is ever missed."""
    save, preview = control.save, control.preview
    if save:
        control.save = False
    if preview:
        control.preview = False
    return StepFlags(bool(control.stop_signal), save, preview, control.pause, checkpoint_overdue)


def any_flags(each: Iterable[Sequence[int]]) -> StepFlags:
    """The flags that are set in any of `each`."""
    return StepFlags(*map(any, zip(NO_FLAGS, *each, strict=True)))
