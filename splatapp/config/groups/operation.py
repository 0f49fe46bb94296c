"""The options that say how a run is carried out and recorded, and not what it trains."""

from typing import Literal

from splatapp.config.groups.base import OnResume, OptionGroup, option
from splatapp.config.value_types import Number, Seconds, Whole


class HardwareOptions(OptionGroup):
    """These say how much of the machine a run uses. A rank is one of the processes that share the Gaussians."""

    heading = "Hardware"
    on_resume = OnResume.FREE

    device: Literal["auto", "cpu", "cuda"] = option(
        "auto",
        "Where to train: `cpu`, `cuda` for an NVIDIA GPU, or `auto`, which takes an NVIDIA GPU if one works "
        "and otherwise the CPU.",
    )
    gpu_engine: Literal["auto", "triton", "gsplat"] = option(
        "auto",
        "The kernels that train on an NVIDIA GPU: `triton`, our own, which give the same result on every run; "
        "`gsplat`, which has to be built first; or `auto`, which takes ours unless they fail their start-up check.",
    )
    cuda_graph: bool = option(
        True,
        "Whether a run on one GPU replays its step as a CUDA graph. That is faster, and does not change the result.",
    )
    threads: Whole | None = option(
        None,
        "The number of CPU threads for each rank. If unset, the available cores are divided among the machine's ranks.",
        ge=1,
        le=1024,
    )
    ranks: Whole | None = option(
        None,
        "The number of processes to shard the Gaussians over, each with a GPU of its own on `cuda`. If unset, it is "
        "1, or as many as torchrun started.",
        ge=1,
        le=1024,
    )
    photo_memory_gb: Number | None = option(
        None,
        "The most memory that each rank uses for decoded photos, in GB. If unset, the machine's ranks share a "
        "quarter of its memory.",
        gt=0,
    )
    photo_disk_gb: Number | None = option(
        None,
        "The most disk space that each machine uses for decoded photos that do not fit in memory, in GB. If unset, "
        "it is half of the free space. Photos that fit in neither are decoded at every use.",
        ge=0,
    )
    timeout_seconds: Seconds = option(
        600.0, "The number of seconds to wait for a rank that does not answer before the run fails.", gt=0, le=1e7
    )
    slice_bytes: Whole = option(
        1 << 24,
        "The size in bytes of the slices in which ranks sum or exchange large arrays. It limits the device memory "
        "that those transfers take.",
        ge=1024,
    )


class RecordingOptions(OptionGroup):
    """These say what is written to the run folder while a run trains."""

    heading = "Checkpoints and curves"
    on_resume = OnResume.FREE

    save_every: Whole | None = option(
        None,
        "The number of steps between checkpoints. If unset, a checkpoint is saved after each quarter of the run. "
        "On a GPU, one that would come within 30 s of the last, or of the first step, is left out.",
        ge=1,
    )
    save_minutes: Number = option(
        5.0, "The number of minutes without a checkpoint after which one is saved, whatever `save_every` is.", gt=0
    )
    keep_checkpoints: Whole = option(2, "The number of checkpoints to keep. Older ones are deleted.", ge=1)
    snapshots: Whole = option(
        12,
        "The number of snapshots, which are small copies of the model, to save for the viewer's timeline.",
        ge=0,
        le=1000,
    )
    score_every: Number | None = option(
        None,
        "The fraction of the run between scores on the held-out photos. If unset, it is a tenth, or a longer "
        "interval where scoring would take over about 2% of the time.",
        gt=0,
        le=1,
    )
