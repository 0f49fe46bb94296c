"""How kernels are compiled and cached."""

import os
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

import numba
import platformdirs
from numba.core import event

from splatapp.simd.sources import sources_digest

_COMPILING = "Compiling CPU kernels for this machine. This takes under a minute, and later runs reuse them."
# Kernels never allocate, so reference counting is off: it would cost an atomic for each array passed on.
_OPTIONS = {"error_model": "numpy", "_nrt": False, "no_cfunc_wrapper": True}


def kernel(function: Callable[..., Any]) -> Any:
    """Compile on first use, to run without the GIL, and keep the machine code on disk."""
    # Numba watches only a kernel's own file, so the folder is named after everything that the file imports.
    digest = sources_digest(function.__module__)
    root = os.environ.get("NUMBA_CACHE_DIR") or platformdirs.user_cache_dir("splatapp", appauthor=False)
    previous, numba.config.CACHE_DIR = numba.config.CACHE_DIR, str(Path(root, "kernels", digest))
    try:
        compiled = numba.njit(nogil=True, cache=True, **_OPTIONS)(function)
    except RuntimeError:  # no folder is writable: compile in every process
        return numba.njit(nogil=True, **_OPTIONS)(function)
    finally:
        numba.config.CACHE_DIR = previous
    save = compiled._cache.save_overload

    def save_if_possible(*arguments: Any) -> None:
        with suppress(OSError):  # a full disk should cost a compile next time, not this run
            save(*arguments)

    compiled._cache.save_overload = save_if_possible
    return compiled


def inlined(function: Callable[..., Any]) -> Any:
    """A helper that only kernels call, merged into each caller so that vectors stay in registers."""
    return numba.njit(forceinline=True, no_cpython_wrapper=True, **_OPTIONS)(function)


def subroutine(function: Callable[..., Any]) -> Any:
    """A larger helper that only kernels call."""
    return numba.njit(no_cpython_wrapper=True, **_OPTIONS)(function)


@contextmanager
def on_first_compile(announce: Callable[[str], None]) -> Iterator[None]:
    """Give `announce` a message for the user, once, if a kernel used inside the block is not in the cache."""

    class Listener(event.Listener):
        announced = False

        def on_start(self, _: Any) -> None:
            if not self.announced:
                self.announced = True
                announce(_COMPILING)

        def on_end(self, _: Any) -> None:
            pass

    with event.install_listener("numba:compile", Listener()):
        yield
