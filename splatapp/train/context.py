"""What loss terms, appearance stages and strategies are built from."""

from dataclasses import dataclass

from splatapp.config.resolved import ResolvedConfig
from splatapp.render.engine import Engine
from splatapp.train.plugins import Plugins
from splatapp.train.scene import Scene


@dataclass(frozen=True)
class Context:
    """Facts that stay the same for a whole run. What changes is passed to each call instead."""

    config: ResolvedConfig
    scene: Scene
    engine: Engine
    plugins: Plugins
