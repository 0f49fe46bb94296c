"""`Config`: every option of a training run, whether it came from a flag, a file, `--set` or a Python keyword.

The options themselves are declared in `splatapp/config/groups/`.
"""

from typing import Self

from pydantic import model_validator

from splatapp.config.groups.base import OptionGroup
from splatapp.config.groups.conditions import ConditionOptions
from splatapp.config.groups.geometry import GeometryOptions
from splatapp.config.groups.inputs import CaptureOptions, PhotoOptions
from splatapp.config.groups.model import BudgetOptions, InitOptions, ModelOptions
from splatapp.config.groups.operation import HardwareOptions, RecordingOptions
from splatapp.config.groups.training import DensifyOptions, LossOptions, OptimiserOptions
from splatapp.config.strategies import STRATEGIES

SCHEMA_VERSION = 1


# Pydantic lists the fields of the last base first, so config.yaml and the docs follow these from the bottom up.
class Config(
    RecordingOptions,
    HardwareOptions,
    DensifyOptions,
    OptimiserOptions,
    LossOptions,
    InitOptions,
    GeometryOptions,
    ConditionOptions,
    ModelOptions,
    PhotoOptions,
    BudgetOptions,
    CaptureOptions,
):
    """The options of all groups, as flat attributes. None means unset, and the option's help says what happens then."""

    @model_validator(mode="after")
    def _check_combinations(self) -> Self:
        """Each message must name its options, since `merge_options` looks for them there to say where they were set."""
        if self.steps and self.time_limit:
            raise ValueError("steps and time_limit both say when to end; give one of them")
        if self.holdout == 1:
            raise ValueError("holdout 1 would keep every photo out of training; use 0, or 2 and above")
        if self.l1_weight == self.l2_weight == self.ssim_weight == 0:
            raise ValueError("one of l1_weight, l2_weight and ssim_weight must be above 0")
        if self.loss_options and not self.loss:
            raise ValueError("loss_options are for a loss of your own; name one with loss: file.py:Name")
        if self.strategy_options and self.strategy in STRATEGIES:
            raise ValueError(f"strategy_options are for a strategy of your own; {self.strategy} takes none")
        if self.subject and not self.isolate:
            raise ValueError("subject says what to isolate; set isolate too")
        if self.isolate and self.sky:
            raise ValueError("isolate leaves no sky; set only one of them")
        return self


GROUPS = [group for group in reversed(Config.__bases__) if issubclass(group, OptionGroup)]
ALIASES = Config.aliases()


def stored_name(spelling: str) -> str:
    """The name under which an option is stored, given either of its spellings."""
    return ALIASES.get(spelling, spelling)
