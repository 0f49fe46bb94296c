"""The one training loop, for one process or many."""

import math
import signal
import time
from collections.abc import Callable

from splatapp.core.errors import SplatError
from splatapp.core.requests import Requests
from splatapp.core.simd.buffers import release_idle
from splatapp.core.tally import ROUND
from splatapp.train.clock import Clock
from splatapp.train.density.choose import choose_strategy
from splatapp.train.density.population import Population
from splatapp.train.density.strategy import Strategy
from splatapp.train.events import Finished, Listener, Note, Stepped, Stopped
from splatapp.train.metrics import measure
from splatapp.train.rebalance import rebalance
from splatapp.train.run_folder import RunFolder
from splatapp.train.saving import save_checkpoint, save_results
from splatapp.train.schedule import crosses
from splatapp.train.state import Training
from splatapp.train.step import take_step
from splatapp.train.survey import survey_and_prune

RETRY_SECONDS = 10.0
LONG_SURVEY_SECONDS = 20.0
_RESULT_TRIES = 3
_MOST_SKIPS_IN_A_ROW = 100


def run_loop(training: Training, folder: RunFolder, listen: Listener, requests: Requests) -> int:
    """Train to the end and write the results. Returns 0, or the signal that stopped the run."""
    counters, config = training.counters, training.config
    strategy, clock = choose_strategy(training), Clock(training)
    # A short time limit gets a checkpoint each quarter too.
    interval = min(60 * config.save_minutes, (config.time_limit or math.inf) / 4)
    save_at, skips_in_a_row = time.monotonic() + interval, 0
    requests.training = True
    while counters.progress < 1:
        asked, overdue = requests.save, training.group.rank == 0 and time.monotonic() >= save_at
        controls = [bool(requests.stop_signal), asked, overdue, clock.next_share()]
        loss, (stop, requested, clock_due, share) = take_step(training, controls, strategy.regularise)
        skips_in_a_row = skips_in_a_row + 1 if math.isnan(loss) else 0
        _report_skips(training, skips_in_a_row, listen)
        _advance(training, strategy, share)
        listen(Stepped(counters.step, counters.progress, loss, counters.gaussians))
        if counters.progress == 1:
            break
        if stop:
            _insist(training, lambda: save_checkpoint(training, folder, listen), folder, listen, None)
            listen(Stopped(folder.path, counters.step))
            return _agreed_signal(training, requests)
        if requested or clock_due or (config.save_every and counters.step % config.save_every == 0):
            requests.save &= not asked
            began = time.monotonic()
            failure = save_checkpoint(training, folder, listen, bool(requested))
            clock.saved_in(time.monotonic() - began)
            save_at = time.monotonic() + min(interval, 3 * RETRY_SECONDS if failure else math.inf)
            if failure:
                listen(Note(f"{folder.checkpoints}: {failure}. Training goes on, and will try again.", warning=True))
    release_idle()
    if config.time_limit and counters.step < training.scene.queues.pass_steps:
        listen(Note("the time limit left no time to train on every photo. Raise it, or --downscale.", warning=True))
    return _finish(training, folder, listen, requests)


def _advance(training: Training, strategy: Strategy, share: float) -> None:
    """Move the schedule on after a step, and do what has come due."""
    counters, steps, before = training.counters, training.plan.steps, training.progress
    counters.progress = counters.step / steps if steps else 1 - (1 - before) * (1 - share)
    if counters.progress == 1:
        return
    if crosses(training.config.grow_every, before, counters.progress):
        strategy.refine(Population(training))
        training.shard.tally[:, ROUND] = 0
        rebalance(training)
    strategy.after_step(Population(training), before)


def _finish(training: Training, folder: RunFolder, listen: Listener, requests: Requests) -> int:
    """With a full disk the model exists only in memory, so wait for space until one copy of it is safe."""
    counters = training.counters
    saved = bool(counters.ties)  # resumed from the last checkpoint of all, which follows the survey
    if not saved:
        # The survey cannot be stopped, so a long one must not be all that stands before a checkpoint.
        seconds_a_pass = training.seconds / counters.step * training.scene.queues.pass_steps
        if training.group.from_first(lambda: seconds_a_pass > LONG_SURVEY_SECONDS):
            save_checkpoint(training, folder, listen)
        survey_and_prune(training)
        saved = save_checkpoint(training, folder, listen) is None
    metrics, tries = measure(training), 0

    def attempt() -> str | None:
        nonlocal saved, tries
        failure, tries = save_results(training, folder, metrics), tries + saved
        saved = saved or save_checkpoint(training, folder, listen) is None
        if failure and saved and tries >= _RESULT_TRIES:
            raise SplatError(
                f"{folder.splats}: {failure}. The trained model is safe in its checkpoint.\n"
                f"Free some space, then: splat train --resume {folder.path}"
            )
        return failure

    if not _insist(training, attempt, folder, listen, requests):
        return _agreed_signal(training, requests)
    if not saved:
        listen(Note(f"{folder.checkpoints}: the results are written, but the last checkpoint is not.", warning=True))
    listen(Finished(folder.path, metrics))
    return 0


def _insist(
    training: Training, write: Callable[[], str | None], folder: RunFolder, listen: Listener, until: Requests | None
) -> bool:
    """Retry `write` until it works, or until a stop is requested through `until`."""
    warned = False
    while failure := write():
        if not warned:
            listen(Note(f"{folder.path}: {failure}. Retrying: free some space, or give up with Ctrl-C.", warning=True))
            warned = True
        for _ in range(10):
            time.sleep(RETRY_SECONDS / 10)
            if until and _agreed_signal(training, until):
                return False
    return True


def _agreed_signal(training: Training, requests: Requests) -> int:
    numbers = training.group.all_values(requests.stop_signal)
    return signal.SIGINT if signal.SIGINT in numbers else max(numbers)


def _report_skips(training: Training, in_a_row: int, listen: Listener) -> None:
    if in_a_row and training.counters.skipped_steps == 1:
        listen(Note(f"step {training.counters.step} was not finite, and was skipped.", warning=True))
    if in_a_row >= _MOST_SKIPS_IN_A_ROW:
        raise SplatError(
            f"{in_a_row} steps in a row were not finite, so training has diverged. "
            "Lower the learning rates or loss weights that you changed."
        )
