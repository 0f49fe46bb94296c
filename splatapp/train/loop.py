"""The one training loop, for one process or many."""

import math
import time

from splatapp.core.control import ControlFlags
from splatapp.core.densify_stats import SINCE_DENSIFICATION
from splatapp.core.errors import SplatError, is_out_of_memory
from splatapp.runs.folder import RunFolder
from splatapp.simd.buffers import release_idle
from splatapp.train import ending
from splatapp.train.clock import Clock
from splatapp.train.densify.choose import choose_strategy
from splatapp.train.densify.population import Population
from splatapp.train.events import Listener, Note, Paused, Previewed, Stepped
from splatapp.train.history import History
from splatapp.train.preview import gather_model
from splatapp.train.rebalance import rebalance
from splatapp.train.saving import save_checkpoint
from splatapp.train.schedule import crosses
from splatapp.train.state import Training
from splatapp.train.steering import Orders, wait_out_pause
from splatapp.train.step import Report, settle, take_step

PREVIEW_GAUSSIANS = 500_000
_MOST_SKIPS_IN_A_ROW = 100
_SHORTEST_QUARTER_SECONDS = 30.0


def run_loop(training: Training, folder: RunFolder, listen: Listener, flags: ControlFlags) -> int:
    """Train to the end and write the results. Returns 0, or the signal that stopped the run."""
    try:
        return _Loop(training, folder, listen, flags).run()
    except (MemoryError, RuntimeError) as error:
        if not _can_recover(training, error):
            raise
    ending.give_up_for_memory(training, folder, listen)  # out here, where the failed work's tensors are freed


class _Loop:
    def __init__(self, training: Training, folder: RunFolder, listen: Listener, flags: ControlFlags) -> None:
        self._training, self._folder, self._listen, self._flags = training, folder, listen, flags
        self._strategy, self._clock = choose_strategy(training), Clock(training)
        self._history = History(training, folder, listen)
        # A time limit gets a checkpoint each quarter too, unless there is so little to lose that it is not worth one.
        quarter = max(_SHORTEST_QUARTER_SECONDS, (training.config.time_limit or math.inf) / 4)
        self._save_interval = min(60 * training.config.save_minutes, quarter)
        self._save_at = time.monotonic() + self._save_interval
        self._skips_in_a_row, self._warned_of_skips = 0, training.counters.skipped_steps > 0

    def run(self) -> int:
        training, listen = self._training, self._listen
        self._flags.training = True
        self._history.begin()
        while training.progress < 1:
            orders = self._step()
            if training.progress == 1:
                break
            if orders.pause and not orders.stop:
                orders = self._pause(orders)
            if orders.stop:
                return ending.stop(training, self._folder, listen, self._flags)
            self._serve(orders)
        release_idle()
        if training.config.time_limit and training.counters.step < training.scene.queues.epoch_steps:
            listen(Note("the time limit left no time to train on every photo. Raise it, or --downscale.", True))
        return ending.finish(training, self._folder, self._history, listen, self._flags)

    def _step(self) -> Orders:
        training, counters, steps = self._training, self._training.counters, self._training.plan.steps
        before, save_every = training.progress, training.config.save_every
        wishes = Orders.taken_from(self._flags, training.group.rank == 0 and time.monotonic() >= self._save_at)
        reports = take_step(training, [*wishes, self._clock.next_share()], self._strategy.regularise)
        scheduled = bool(save_every and counters.step % save_every == 0)
        after = self._progress_after(reports)
        # Any work beyond a step waits for the device anyway, and must not begin on a rank that is out of memory.
        more = self._round_is_due(before, after) or self._history.needs_the_model(before, after)
        if scheduled or more or after == 1 or any(map(_calls_for_action, reports)):
            reports += settle(training)
        if untrained := [report.step for report in reports if report.short_of_memory]:
            counters.step = untrained[0] - 1
            counters.progress = counters.step / steps if steps else before
            ending.give_up_for_memory(training, self._folder, self._listen)
        counters.progress = self._progress_after(reports)
        for report in reports:
            self._note_loss(report)
        if counters.progress < 1:
            self._history.after_step(before)  # first, since the model is at its worst just after it has grown
            self._control_density(before)
        for report in reports:
            progress = report.step / steps if steps else counters.progress
            self._listen(Stepped(report.step, progress, report.loss, counters.gaussians))
        orders = Orders.of_any([report.controls for report in reports])
        return orders._replace(overdue=orders.overdue or scheduled)

    def _progress_after(self, reports: list[Report]) -> float:
        training = self._training
        if training.plan.steps:
            return training.counters.step / training.plan.steps
        return 1 - (1 - training.progress) * math.prod(1 - report.controls[-1] for report in reports)

    def _round_is_due(self, before: float, after: float) -> bool:
        config = self._training.config
        return after >= config.grow_from and crosses(config.grow_every, before, after)

    def _control_density(self, before: float) -> None:
        training, counters = self._training, self._training.counters
        if self._round_is_due(before, counters.progress):
            could_grow = counters.most_that_fit is None
            self._refine()
            training.shard.tally[:, SINCE_DENSIFICATION] = 0
            rebalance(training)
            if could_grow and counters.most_that_fit is not None:
                self._listen(Note(f"memory is short, so growth stops at {counters.most_that_fit:,} Gaussians.", True))
        self._strategy.after_step(Population(training), before)

    def _refine(self) -> None:
        """`Population.edit` copes with a lack of memory on any ranks. A lone rank can also leave a round undone."""
        training = self._training
        try:
            self._strategy.refine(Population(training))
        except (MemoryError, RuntimeError) as error:
            if not _can_recover(training, error):
                raise
            training.counters.most_that_fit = training.counters.gaussians

    def _serve(self, orders: Orders) -> None:
        training = self._training
        if orders.preview and (model := gather_model(training, PREVIEW_GAUSSIANS, training.config.sh_degree)):
            self._listen(Previewed(training.counters.step, model))
        if orders.save or orders.overdue:
            began = time.monotonic()
            failure = save_checkpoint(training, self._folder, self._listen, orders.save)
            self._clock.saved_in(time.monotonic() - began)
            retry = 3 * ending.RETRY_SECONDS if failure else math.inf
            self._save_at = time.monotonic() + min(self._save_interval, retry)
            if failure:
                text = f"{self._folder.checkpoints}: {failure}. Training goes on, and will try again."
                self._listen(Note(text, warning=True))

    def _pause(self, orders: Orders) -> Orders:
        """The run's clock stands still meanwhile."""
        training = self._training
        self._serve(orders)
        self._listen(Paused(training.counters.step, True))
        with self._clock.standing_still():
            orders = wait_out_pause(training.group, self._flags, self._serve)
        self._listen(Paused(training.counters.step, False))
        return orders

    def _note_loss(self, report: Report) -> None:
        self._history.add_loss(report.loss)
        self._skips_in_a_row = self._skips_in_a_row + 1 if math.isnan(report.loss) else 0
        if self._skips_in_a_row and not self._warned_of_skips:
            self._warned_of_skips = True
            self._listen(Note(f"step {report.step} was not finite, and was skipped.", warning=True))
        if self._skips_in_a_row >= _MOST_SKIPS_IN_A_ROW:
            raise SplatError(
                f"{self._skips_in_a_row} steps in a row were not finite, so training has diverged. "
                "Lower the learning rates or loss weights that you changed."
            )


def _can_recover(training: Training, error: BaseException) -> bool:
    """From a lack of memory outside a step. The other ranks cannot be told of that, so only a lone rank can."""
    return is_out_of_memory(error) and training.group.size == 1 and training.shard.is_whole


def _calls_for_action(report: Report) -> bool:
    *wishes, share = report.controls
    return any(wishes) or share >= 1 or report.short_of_memory
