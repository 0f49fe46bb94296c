"""The errors that are shown to users as a message, with no traceback."""

import re


class SplatError(Exception):
    """A failure with a known cause. The message names the cause and the way out."""


class InputError(SplatError):
    """The user's files or options are at fault."""


class PeerError(SplatError):
    """Another rank failed or went silent. That rank reports the cause, if it can."""


def is_out_of_memory(error: BaseException) -> bool:
    """It reads the message too, since torch's allocators raise a plain RuntimeError."""
    if isinstance(error, RuntimeError):
        return bool(re.search("out of memory|can't allocate memory", str(error)))
    return isinstance(error, MemoryError)
