"""How a run ends: finished, stopped, or out of memory. In each case the model reaches the disk first."""

import signal
import time
from collections.abc import Callable
from typing import NoReturn

from splatapp.core.control import ControlFlags
from splatapp.core.errors import SplatError
from splatapp.runs.folder import RunFolder
from splatapp.simd.buffers import release_idle
from splatapp.train.events import Finished, Listener, Note, Stopped
from splatapp.train.history import History
from splatapp.train.metrics import measure
from splatapp.train.saving import save_checkpoint, save_results
from splatapp.train.state import Training
from splatapp.train.survey import survey_and_prune

RETRY_SECONDS = 10.0
LONG_SURVEY_SECONDS = 20.0
_RESULT_TRIES = 3


def stop(training: Training, folder: RunFolder, listen: Listener, flags: ControlFlags) -> int:
    """Returns the signal that asked for it."""
    _insist(training, lambda: save_checkpoint(training, folder, listen), folder, listen, None)
    listen(Stopped(folder.path, training.counters.step))
    return _agreed_signal(training, flags)


def give_up_for_memory(training: Training, folder: RunFolder, listen: Listener) -> NoReturn:
    training.engine.keep_photos(0)
    release_idle()
    counters, failure = training.counters, save_checkpoint(training, folder, listen)
    outcome = f"It could not be saved: {failure}" if failure else f"It is saved at step {counters.step:,}"
    raise SplatError(
        f"out of memory with {counters.gaussians:,} Gaussians. {outcome}.\n"
        "Go on with a lower --max-gaussians, a higher --downscale or more --ranks, such as: "
        f"splat train --resume {folder.path} --max-gaussians {max(1, counters.gaussians * 3 // 4)}"
    )


def finish(training: Training, folder: RunFolder, history: History, listen: Listener, flags: ControlFlags) -> int:
    """With a full disk the model exists only in memory, so wait for space until one copy of it is safe."""
    counters = training.counters
    saved = bool(counters.view_overlap)  # resumed from the last checkpoint of all, which follows the survey
    if not saved:
        # The survey cannot be stopped, so a long one must not be all that stands before a checkpoint.
        seconds_a_pass = training.seconds / counters.step * training.scene.queues.epoch_steps
        if training.group.broadcast(lambda: seconds_a_pass > LONG_SURVEY_SECONDS):
            save_checkpoint(training, folder, listen)
        survey_and_prune(training)
        saved = save_checkpoint(training, folder, listen) is None
    metrics, tries = measure(training), 0
    history.record(metrics.psnr, metrics.ssim)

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

    if not _insist(training, attempt, folder, listen, flags):
        return _agreed_signal(training, flags)
    if not saved:
        listen(Note(f"{folder.checkpoints}: the results are written, but the last checkpoint is not.", warning=True))
    listen(Finished(folder.path, metrics))
    return 0


def _insist(
    training: Training, write: Callable[[], str | None], folder: RunFolder, listen: Listener, until: ControlFlags | None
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


def _agreed_signal(training: Training, flags: ControlFlags) -> int:
    numbers = training.group.all_gather(flags.stop_signal)
    return signal.SIGINT if signal.SIGINT in numbers else max(numbers)
