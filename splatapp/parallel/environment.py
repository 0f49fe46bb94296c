"""How a process learns that it is one rank of several."""

import os
from typing import NamedTuple

# Set by our own launcher, whose ranks meet through a file and so need no port.
STORE_VARIABLE = "SPLATAPP_STORE"
TORCHRUN_VARIABLE = "TORCHELASTIC_RUN_ID"


class Placement(NamedTuple):
    rank: int = 0
    size: int = 1
    local_rank: int = 0
    local_size: int = 1


def placement_from_environment() -> Placement | None:
    """This process's rank and group size, if torchrun or our launcher started it."""
    environment = os.environ
    meets = STORE_VARIABLE in environment or "MASTER_ADDR" in environment
    if not (meets and "RANK" in environment and "WORLD_SIZE" in environment):
        return None
    local = int(environment.get("LOCAL_RANK", 0)), int(environment.get("LOCAL_WORLD_SIZE", 1))
    return Placement(int(environment["RANK"]), int(environment["WORLD_SIZE"]), *local)
