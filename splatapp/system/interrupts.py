"""Signals for training inside another program: each saves the run first, and then does what it would have done."""

import os
import signal
import threading
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager

from splatapp.core.control import ECHO_SECONDS, ControlFlags


@contextmanager
def saving_on_signals(control: ControlFlags) -> Iterator[None]:
    """Ctrl-C and SIGTERM stop training, and SIGUSR1 only saves. A caller's own handlers are left alone.

    After SIGTERM the process ends when the block does. After Ctrl-C the caller raises KeyboardInterrupt.
    """
    owner, terminated_at = os.getpid(), 0.0

    def interrupt(number: int, _: object) -> None:
        if control.stop_signal or not control.training:
            raise KeyboardInterrupt
        control.stop_signal = number

    def terminate(number: int, _: object) -> None:
        nonlocal terminated_at
        terminated_at = terminated_at or time.monotonic()
        control.stop_signal = control.stop_signal or number
        # A process that a callback forked inherits this handler, and has nothing to save.
        if not control.training or os.getpid() != owner or time.monotonic() - terminated_at > ECHO_SECONDS:
            _terminate_now()

    def save(number: int, _: object) -> None:
        control.save = True

    handlers = {"SIGINT": interrupt, "SIGTERM": terminate, "SIGUSR1": save}
    with ExitStack() as stack:
        for name, handler in handlers.items() if threading.current_thread() is threading.main_thread() else ():
            default = signal.default_int_handler if name == "SIGINT" else signal.SIG_DFL
            if (number := getattr(signal, name, None)) and signal.getsignal(number) == default:
                stack.callback(signal.signal, number, signal.signal(number, handler))
        yield
    if terminated_at:
        _terminate_now()


def _terminate_now() -> None:
    signal.signal(signal.SIGTERM, signal.SIG_DFL)
    signal.raise_signal(signal.SIGTERM)
