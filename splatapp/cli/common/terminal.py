"""What every command shares of the terminal: warnings, sizes and progress bars."""

import math
import sys
import threading
from typing import Any, Self

from tqdm import tqdm

# tqdm's own lock spans processes. On macOS and from Python 3.14, that starts a helper process, which dies of a
# scheduler's SIGUSR1 and complains of a leak when training quits at once.
tqdm.set_lock(threading.RLock())


def warn(text: str) -> None:
    tqdm.write(f"warning: {text}", file=sys.stderr)


def say(text: str) -> None:
    tqdm.write(text, file=sys.stdout)
    sys.stdout.flush()


def size_in_words(count: float) -> str:
    if count >= 1e9:
        return f"{count / 1e9:.1f} GB"
    return f"{count / 1e6:.{int(count < 1e8)}f} MB" if count >= 1e6 else f"{math.ceil(count / 1e3)} kB"


def refresh_seconds() -> float:
    """A log file gets a line now and then, not ten a second."""
    return 0.1 if sys.stderr.isatty() else 10.0


class Bars:
    """A `Progress` that shows one bar for each label in turn."""

    def __init__(self) -> None:
        self._bar: tqdm[Any] | None = None
        self._label = ""

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def __call__(self, label: str, done: int, total: int) -> None:
        if self._bar is None or label != self._label:
            self.close()
            self._label = label
            self._bar = tqdm(
                desc=label, total=total or None, unit="", dynamic_ncols=True, mininterval=refresh_seconds()
            )
        self._bar.total = total or None
        self._bar.update(done - self._bar.n)

    def close(self) -> None:
        if self._bar is not None:
            bar, self._bar = self._bar, None
            bar.close()
