"""Divides a run's seconds between its start-up, its loop and its finish."""

from splatapp.runs.manifest import Counters, StageSeconds
from splatapp.train.control.clock import RunClock


class StageClock:
    """It begins in start-up, and adds to what earlier processes spent on the run."""

    def __init__(self, clock: RunClock, counters: Counters) -> None:
        self.clock = clock
        self._stage, self._since = "startup", counters.seconds
        # A checkpoint of the first release has only the sum, so its run's stages stay unknown.
        self._totals = counters.stage_seconds if counters.seconds else StageSeconds()

    def enter(self, stage: str) -> None:
        """`stage` is a field of `StageSeconds`."""
        self._since, self._totals = self.read()
        self._stage = stage

    def read(self) -> tuple[float, StageSeconds | None]:
        """The run's seconds so far, and the parts that add up to them."""
        now, totals = self.clock.seconds, self._totals
        return now, totals and totals.model_copy(update={self._stage: getattr(totals, self._stage) + now - self._since})
