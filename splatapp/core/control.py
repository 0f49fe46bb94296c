"""The control flags, through which signals, callbacks and the viewer steer a running job."""

from dataclasses import dataclass

# A terminal, a launcher and a scheduler may each pass on the same request to stop. Only a request that comes more
# than this long after the first is a second one, which ends the run at once.
ECHO_SECONDS = 2.0


@dataclass
class ControlFlags:
    """Set from a signal handler or another thread, on any rank. All ranks act on them after the same step."""

    stop_signal: int = 0
    save: bool = False  # save a checkpoint and go on; training clears it
    preview: bool = False  # send a `Previewed` event; training clears it
    pause: bool = False  # wait for as long as it is set
    training: bool = False  # set by training, once there is progress to lose
