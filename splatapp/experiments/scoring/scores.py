"""scores.json, which `splat eval` writes beside its pictures."""

import json
from contextlib import suppress
from typing import Literal

from pydantic import ConfigDict

from splatapp.runs.finished import FinishedRun
from splatapp.runs.metrics import OtherScores, ViewScore

SCORES, RUN_SCORES = "scores.json", "eval"
_PSNR_TOLERANCE = 1e-3


class EvaluatedView(ViewScore):
    model_config = ConfigDict(allow_inf_nan=False)

    lpips: float | None = None


class Scores(OtherScores):
    model_config = ConfigDict(allow_inf_nan=False)

    schema_version: Literal[1] = 1
    splatapp_version: str
    source: str
    capture: str
    capture_fingerprint: str
    gaussians: int
    psnr: float
    ssim: float
    lpips: float | None
    lpips_backbone: Literal["vgg"] | None
    test_views: int
    views: list[EvaluatedView]

    def as_json(self) -> str:
        return json.dumps(self.model_dump(), indent=2) + "\n"


def lpips_of(run: FinishedRun) -> float | None:
    """The LPIPS of the run's last `splat eval`, or None if that scored another model, split or photo size."""
    with suppress(OSError, ValueError):
        scores = Scores.model_validate(json.loads((run.folder.path / RUN_SCORES / SCORES).read_bytes()))
        theirs, ours = ([(x.name, x.width, x.height) for x in views] for views in (scores.views, run.metrics.views))
        if theirs == ours and abs(scores.psnr - (run.metrics.psnr or 0)) < _PSNR_TOLERANCE:
            return scores.lpips
    return None
