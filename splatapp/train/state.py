"""What a rank holds during a run: the state that training changes, and the runtime that it computes with."""

from dataclasses import dataclass

from splatapp.parallel.group import Group
from splatapp.render.engine import Engine
from splatapp.runs.manifest import Counters, Phase
from splatapp.train.corrections.learnt import Corrections
from splatapp.train.images.cache import ImageCache
from splatapp.train.shard import Shard


@dataclass
class TrainState:
    """All that training changes, and so all that a checkpoint must restore. Only the shard differs between ranks."""

    shard: Shard
    counters: Counters
    corrections: Corrections
    phase: Phase = Phase.TRAINING


@dataclass(frozen=True)
class Runtime:
    """How this process computes. None of it is saved, and a resumed run may have another."""

    engine: Engine
    group: Group
    images: ImageCache
