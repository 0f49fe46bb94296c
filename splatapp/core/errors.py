"""The errors that are shown to users as a message, with no traceback."""


class SplatError(Exception):
    """A failure with a known cause. The message names the cause and the way out."""


class InputError(SplatError):
    """The user's files or options are at fault."""


class PeerError(SplatError):
    """Another rank failed or went silent. That rank reports the cause, if it can."""
