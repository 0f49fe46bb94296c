"""How a running job is steered from outside."""

from dataclasses import dataclass

# A terminal, a launcher and a scheduler may each pass on one request to stop. A later one means "now".
ECHO_SECONDS = 2.0


@dataclass
class ControlFlags:
    """Set from a signal handler or another thread, on any rank. All ranks act on them after the same step."""

    stop_signal: int = 0
    save: bool = False  # cleared by the loop
    preview: bool = False  # likewise
    pause: bool = False  # for as long as it is set
    training: bool = False  # set by the loop, once there is progress to lose
