"""A config in which the capture and the device have filled in every option that shapes the result."""

from pathlib import Path

from splatapp.config.options import Config


class ResolvedConfig(Config):
    """Three options can still be None, and each then has a meaning.

    `steps` and `save_every` are None when `time_limit` ends the run, and `holdout` when the capture has its own split.
    """

    capture: Path
    max_gaussians: int
    downscale: float
    batch_size: int
    prune_opacity: float
