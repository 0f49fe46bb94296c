"""How a run's last state reaches the disk, when it has finished, is stopped, or is out of memory."""

import signal
import time
from collections.abc import Callable
from dataclasses import dataclass
from typing import NoReturn

from splatapp.core.control import ControlFlags
from splatapp.core.errors import SplatError
from splatapp.runs.metrics import Metrics
from splatapp.system.shell import quoted
from splatapp.train.events import Listener, Note, Stopped
from splatapp.train.results.writer import RunWriter
from splatapp.train.state import TrainState

RETRY_SECONDS = 10.0
_RESULT_TRIES = 3


@dataclass(frozen=True)
class Ending:
    """With a full disk the model exists only in memory, so stopping and finishing wait until a copy of it is safe."""

    writer: RunWriter
    control: ControlFlags
    listen: Listener

    def stop(self, state: TrainState) -> int:
        """Returns the signal that asked for the stop."""
        self._retry(lambda: self.writer.save_checkpoint(state), stoppable=False)
        self.listen(Stopped(self.writer.folder.path, state.counters.step))
        return self._agreed_signal()

    def finish(self, state: TrainState, metrics: Metrics, has_checkpoint: bool) -> int:
        """Returns 0, or the signal with which the user gave up waiting for disk space."""
        folder, tries = self.writer.folder, 0

        def attempt() -> str | None:
            nonlocal has_checkpoint, tries
            failure, tries = self.writer.save_results(state, metrics), tries + has_checkpoint
            has_checkpoint = has_checkpoint or self.writer.save_checkpoint(state) is None
            if failure and has_checkpoint and tries >= _RESULT_TRIES:
                raise SplatError(
                    f"{folder.splats}: {failure}. The trained model is safe in its checkpoint.\n"
                    f"Free some space, then: splat train --resume {quoted(folder.path)}"
                )
            return failure

        if not self._retry(attempt, stoppable=True):
            return self._agreed_signal()
        if not has_checkpoint:
            self.listen(Note(f"{folder.checkpoints}: the results are written, but the last checkpoint is not.", True))
        return 0

    def give_up_for_memory(self, state: TrainState) -> NoReturn:
        counters, failure = state.counters, self.writer.save_checkpoint(state)
        outcome = f"It could not be saved: {failure}" if failure else f"It is saved at step {counters.step:,}"
        raise SplatError(
            f"out of memory with {counters.gaussians:,} Gaussians. {outcome}.\n"
            "Go on with a lower --max-gaussians, a higher --downscale or more --ranks, such as: "
            f"splat train --resume {quoted(self.writer.folder.path)} "
            f"--max-gaussians {max(1, counters.gaussians * 3 // 4)}"
        )

    def _retry(self, write: Callable[[], str | None], stoppable: bool) -> bool:
        """Call `write` until it works. Returns False if it is `stoppable`, and a stop was asked for meanwhile."""
        warned, path = False, self.writer.folder.path
        while failure := write():
            if not warned:
                self.listen(
                    Note(f"{path}: {failure}. Retrying: free some space, or give up with Ctrl-C.", warning=True)
                )
                warned = True
            for _ in range(10):
                time.sleep(RETRY_SECONDS / 10)
                if stoppable and self._agreed_signal():
                    return False
        return True

    def _agreed_signal(self) -> int:
        numbers = self.writer.group.all_gather(self.control.stop_signal)
        return signal.SIGINT if signal.SIGINT in numbers else max(numbers)
