"""Every option of a training run: the one type behind flags, `--config` and `--set`."""

import difflib
import re
from pathlib import Path
from typing import Annotated, Any, Literal, Self

from pydantic import AfterValidator, BaseModel, BeforeValidator, ConfigDict, Field, JsonValue, model_validator

from splatapp.config.strategies import STRATEGIES

SCHEMA_VERSION = 1


def _not_boolean(value: Any) -> Any:
    if isinstance(value, bool):
        raise ValueError("a number is needed")
    return value


def _whole(value: Any) -> Any:
    """YAML reads 1e6 as text."""
    return float(value) if isinstance(value, str) and value[:1].isdigit() and "e" in value.lower() else value


def _seconds(value: Any) -> Any:
    """90, 90s, 5m, 1.5h or 1h30m."""
    if not isinstance(value, str):
        return value
    number = r"(\d+\.?\d*|\.\d+)"
    found = re.fullmatch(rf"(?:{number} ?h)? ?(?:{number} ?m(?:in)?)? ?(?:{number} ?s?)?", value.strip().lower())
    # A bare number after hours, as in 1h30, could be minutes or seconds.
    if not found or not any(found.groups()) or (value.strip()[-1].isdigit() and (found[1] or found[2])):
        raise ValueError("it should be a duration such as 90s, 5m or 1h30m")
    return sum(float(count or 0) * unit for count, unit in zip(found.groups(), (3600, 60, 1), strict=True))


def split_plugin(reference: str) -> tuple[Path, str]:
    """The file and the name in `file.py:Name`."""
    file, _, name = reference.rpartition(":")
    if not (file.endswith(".py") and name.isidentifier()):
        raise ValueError("it should name a file and a class in it, as file.py:Name")
    return Path(file), name


def same_plugin(one: object, other: object) -> bool:
    """Whether both name one class in files of one name, wherever those lie."""
    return re.split(r"[/\\]", str(one))[-1] == re.split(r"[/\\]", str(other))[-1]


def _plugin(value: str) -> str:
    split_plugin(value)
    return value


def _strategy(value: str) -> str:
    if value not in STRATEGIES and ":" not in value:
        nearest = difflib.get_close_matches(value.lower(), STRATEGIES, n=1, cutoff=0)[0]
        raise ValueError(f"it should be {', '.join(STRATEGIES)} or file.py:Name. Did you mean {nearest}?")
    return value if value in STRATEGIES else _plugin(value)


Plugin = Annotated[str, AfterValidator(_plugin)]
StrategyName = Annotated[str, AfterValidator(_strategy)]
PluginOptions = dict[str, JsonValue]
Whole = Annotated[int, BeforeValidator(_whole), BeforeValidator(_not_boolean)]
Number = Annotated[float, BeforeValidator(_not_boolean)]
Duration = Annotated[Number, BeforeValidator(_seconds)]


def _option(default: Any, description: str, **limits: Any) -> Any:
    return Field(default, description=description, **limits)


class Config(BaseModel):
    """An option left at None is chosen from the capture and the device."""

    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False)

    capture: Path | None = _option(None, "The capture: a folder of photos, with or without poses, or a video.")
    preset: Literal["fast", "balanced", "quality"] = _option("balanced", "How much to spend on the open options.")
    time_limit: Duration | None = _option(None, "End after this long, such as 5m, instead of by `steps`.", gt=0)
    steps: Whole | None = _option(None, "Optimiser steps. Each trains on `batch_size` photos.", ge=1)
    max_gaussians: Whole | None = _option(None, "A hard limit on the count, seeds included.", ge=1)
    downscale: Number | None = _option(None, "Divide each photo's width and height by this.", ge=1)
    holdout: Whole | None = _option(None, "Hold out every K-th photo, not the capture's own split; 0 uses all.", ge=0)
    seed: Whole = _option(0, "Seeds every random choice.", ge=0, lt=2**63)
    batch_size: Whole | None = _option(None, "Photos per step; by default, one per rank.", ge=1, le=4096)
    sh_degree: Whole = _option(3, "The highest degree of view-dependent colour.", ge=0, le=3)
    antialiased: bool = _option(False, "Mip rendering: keeps small splats right when seen from afar.")
    exposure: bool = _option(False, "Learn each photo's exposure and white balance.")
    refine_poses: bool = _option(False, "Correct each training photo's pose.")

    images: str | None = _option(None, "The capture's folder of photos, such as images_4.", min_length=1)
    masks: Literal["ignore", "empty", "off"] = _option("ignore", "What the black of a mask means.")
    exif_rotation: Literal["auto", "apply", "ignore"] = _option("auto", "`auto` applies it if only that fits.")
    background: Literal["white", "black"] = _option("white", "What transparent photos are scored against.")
    frames: Whole | None = _option(None, "How many frames to take from a video.", ge=3, le=100_000)
    matching: Literal["auto", "exhaustive", "sequential"] = _option("auto", "How to pair photos that have no poses.")

    init: Path | None = _option(None, "A point cloud or splat file to start from.")
    stereo_seeds: Number = _option(0.3, "The share of the budget to seed from stereo between photos.", ge=0, le=1)
    seed_opacity: Number = _option(0.3, "The opacity that seeds start with.", gt=0, lt=1)
    seed_scale: Number = _option(0.7, "A seed's size, in distances to its nearest three.", gt=0)
    largest_seed: Number = _option(0.1, "The most it may be, in distances to the nearest camera.", gt=0)

    loss: Plugin | None = _option(None, "Your own loss, as `file.py:Name`, in place of the built-in one.")
    loss_options: PluginOptions = _option({}, "Keyword arguments for it.")
    l1_weight: Number = _option(0.7, "Weight of the mean absolute error.", ge=0)
    l2_weight: Number = _option(6.0, "Weight of the mean squared error.", ge=0)
    ssim_weight: Number = _option(0.3, "Weight of 1 - SSIM.", ge=0)

    lr_means: Number = _option(7e-4, "Starting rate of positions, in `lr_means_unit`.", ge=0)
    lr_means_unit: Literal["distance", "extent"] = _option("distance", "To what is seen, or of the cameras.")
    lr_means_final: Number = _option(0.05, "The share of that rate left at the end.", gt=0, le=1)
    lr_scales: Number = _option(0.04, "Starting rate of log scales.", ge=0)
    lr_quats: Number = _option(0.01, "Starting rate of rotations.", ge=0)
    lr_opacities: Number = _option(0.05, "Starting rate of opacity logits.", ge=0)
    lr_colors: Number = _option(0.02, "Starting rate of base colours.", ge=0)
    lr_sh: Number = _option(1.5e-3, "Starting rate of view-dependent colour.", ge=0)
    lr_others_final: Number = _option(0.3, "The share of those five rates left at the end.", gt=0, le=1)
    sparse_adam: bool = _option(True, "Step only the Gaussians in view.")
    sh_until: Number = _option(0.3, "The fraction of the run by which all colour bands train.", ge=0, le=1)
    coarse_until: Number = _option(0.5, "The fraction of the run that trains on half-size photos.", ge=0, le=1)

    strategy: StrategyName = _option("default", "How Gaussians multiply: default, original, mcmc or `file.py:Name`.")
    strategy_options: PluginOptions = _option({}, "Keyword arguments for your own strategy.")
    grow_from: Number = _option(0.0, "The fraction of the run before the first round of growth.", ge=0, le=1)
    grow_every: Number = _option(0.05, "The fraction of the run between rounds of growth.", gt=0, le=1)
    grow_until: Number = _option(0.6, "The fraction of the run at which the budget is reached.", ge=0, le=1)
    prune_opacity: Number | None = _option(
        None, "Prune below this: 0.05, or 0.005 in the papers' strategies.", ge=0, lt=1
    )
    prune_unseen: bool = _option(True, "At the end, drop what no training photo shows.")

    # These say how a run is carried out, so a resumed run may change them.
    device: Literal["auto", "cpu", "cuda"] = _option("auto", "`auto` takes an NVIDIA GPU if gsplat works.")
    threads: Whole | None = _option(None, "CPU threads per rank; by default, all cores shared.", ge=1, le=1024)
    ranks: Whole | None = _option(None, "Local processes to shard over, one per GPU.", ge=1, le=1024)
    save_every: Whole | None = _option(None, "Steps between checkpoints; by default, a quarter of the run.", ge=1)
    save_minutes: Number = _option(5.0, "Also save after this long without a checkpoint.", gt=0)
    keep_checkpoints: Whole = _option(2, "How many checkpoints to keep.", ge=1)
    snapshots: Whole = _option(12, "How many light snapshots to keep for the viewer's timeline.", ge=0, le=1000)
    score_every: Number | None = _option(None, "The fraction of the run between held-out scores.", gt=0, le=1)
    photo_memory_gb: Number | None = _option(None, "The most memory for photos, per rank.", gt=0)
    photo_disk_gb: Number | None = _option(None, "The most disk for decoded photos that memory cannot hold.", ge=0)
    timeout_seconds: Number = _option(600.0, "How long to wait for a silent rank.", gt=0, le=1e7)
    slice_bytes: Whole = _option(1 << 24, "The most that a reduction or transfer puts on a device.", ge=1024)

    @model_validator(mode="after")
    def _check_combinations(self) -> Self:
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
        return self
