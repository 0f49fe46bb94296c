"""Which failures for lack of memory leave a model that can be saved."""

from splatapp.core.errors import is_out_of_memory
from splatapp.parallel.group import Group
from splatapp.train.shard import Shard


class StepOutOfMemoryError(Exception):
    """Raised on all ranks together, once they know that one ran out. The state is that of the last step that ran."""


def is_recoverable(error: BaseException, group: Group, shard: Shard) -> bool:
    """Outside a step, the other ranks cannot be told of a lack of memory, so only a lone rank can go on."""
    return isinstance(error, StepOutOfMemoryError) or (
        is_out_of_memory(error) and group.size == 1 and shard.is_consistent
    )
