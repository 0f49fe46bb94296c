"""Ctrl-C and SIGTERM ask training to save and stop; SIGUSR1 asks it to save and go on."""

import os
import signal
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager

from splatapp.core.control import ECHO_SECONDS, ControlFlags


@contextmanager
def handling_signals() -> Iterator[ControlFlags]:
    control, first_asked = ControlFlags(), 0.0

    def stop(number: int, _: object) -> None:
        nonlocal first_asked
        if not control.stop_signal:
            control.stop_signal, first_asked = number, time.monotonic()
        # With nothing to save yet, or when asked again, go at once. Every write is atomic, so that is safe, and
        # an exception raised from here could be swallowed by the import or compile that it interrupts.
        if not control.training or time.monotonic() - first_asked > ECHO_SECONDS:
            os._exit(128 + number)

    def save(number: int, _: object) -> None:
        control.save = True

    with ExitStack() as stack:
        for name, handler in {"SIGINT": stop, "SIGTERM": stop, "SIGBREAK": stop, "SIGUSR1": save}.items():
            if number := getattr(signal, name, None):
                stack.callback(signal.signal, number, signal.signal(number, handler))
        yield control
