"""Commands in this process, and run folders that hold only results."""

import io
import json
import sys
from contextlib import redirect_stderr, redirect_stdout
from typing import NamedTuple
from unittest.mock import patch

import pytest

from splatapp.cli import main
from splatapp.config.files import to_yaml
from splatapp.config.options import Config


class Outcome(NamedTuple):
    status: int
    out: str
    err: str


def command(*arguments):
    out, err = io.StringIO(), io.StringIO()
    argv = ["splat", *map(str, arguments)]
    with patch.object(sys, "argv", argv), redirect_stdout(out), redirect_stderr(err), pytest.raises(SystemExit) as end:
        main()
    return Outcome(end.value.code or 0, out.getvalue(), err.getvalue())


def invented_run(path, psnr=20.0, seconds=10.0, photos=("a.jpg", "b.jpg"), width=64, **options):
    config = Config(**{"capture": "/captures/garden", "steps": 100, **options})
    path.mkdir(parents=True)
    (path / "config.yaml").write_text(to_yaml(config), encoding="utf-8")
    (path / "splats.ply").touch()
    metrics = {
        "splatapp_version": "0.1.0",
        "capture_fingerprint": config.capture.name,
        "psnr": psnr if photos else None,
        "ssim": 0.5 if photos else None,
        "test_views": len(photos),
        "train_views": 10,
        "gaussians": 1500,
        "steps": config.steps or 77,
        "seconds": seconds,
        "peak_memory_bytes": 750_000_000,
        "device": "cpu",
        "ranks": 1,
        "views": [{"name": name, "width": width, "height": 48, "psnr": psnr, "ssim": 0.5} for name in photos],
    }
    (path / "metrics.json").write_text(json.dumps(metrics))
    return path
