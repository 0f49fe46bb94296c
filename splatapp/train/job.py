"""What the command line or the Python API asks training to do."""

import time
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from splatapp.config.options import Config


@dataclass(frozen=True, kw_only=True)
class Job:
    config: Config
    out: Path  # the run folder
    overwrite: bool = False
    resuming: bool = False  # asked for with --resume, which allows a lower max_gaussians or a higher downscale
    dry_run: bool = False
    objects: Mapping[str, Any] = field(default_factory=dict)  # a `loss` or `strategy` that Python passed ready-made
    started: float = field(default_factory=time.monotonic)  # the moment from which the run's seconds count
