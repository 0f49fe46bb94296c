"""`splat train --viewer`."""

import re
import signal
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from unittest.mock import patch

import pytest

from splatapp.core.control import ControlFlags
from splatapp.train.events import Began, Finished, Paused, Previewed, Stepped
from splatapp.viewer.live import LiveViewer
from tests.export.models import looking_at
from tests.support import posix_only, started, tiny_arguments, train, wait_until
from tests.viewer.visitor import RefusedError, Visitor

BRIEF = {"steps": 10, "stereo_seeds": 0}
CAMERA = looking_at((3, 1, 2))


@contextmanager
def live(out, warn=pytest.fail, requests=None):
    """Yields the viewer, and a function that trains as the `run` fixture did."""
    requests = requests or ControlFlags()
    with LiveViewer(out, requests, "127.0.0.1", 0, warn) as viewer:

        def training(also=lambda _: None, **options):
            return train(out, lambda event: (viewer(event), also(event)), requests, snapshots=4, **options)

        yield viewer, training


def test_with_nobody_connected_nothing_is_gathered_or_drawn(tmp_path):
    with live(tmp_path / "run") as (viewer, training), patch.object(viewer.source, "refresh") as refresh:
        events = training(**BRIEF)
    assert not any(isinstance(event, Previewed) for event in events)
    refresh.assert_not_called()


def test_watching_pausing_and_closing_the_tab_leave_the_same_bytes(run, tmp_path):
    out, warnings, events, requests = tmp_path / "run", [], [], ControlFlags()
    with (
        patch("splatapp.viewer.live._LEAST_REST_SECONDS", 0),
        patch("splatapp.viewer.live._REST", 0),
        patch("splatapp.viewer.app._ABANDONED_SECONDS", 0),
        live(out, warnings.append, requests) as (viewer, training),
        ThreadPoolExecutor(1) as pool,
    ):
        with Visitor(viewer.url) as visitor:

            def stir(event):
                events.append(event)
                if isinstance(event, Stepped) and event.step in (40, 80):
                    wait_until(lambda: requests.pause)

            def paused_at():
                return [event.step for event in events if isinstance(event, Paused) and event.paused]

            result = pool.submit(training, stir)
            for pauses, at in ((1, 40), (2, 80)):
                while visitor.state["status"]["step"] < at:
                    visitor.call("rank")
                    if visitor.state["model"]:
                        visitor.picture(CAMERA)
                visitor.call("pause", paused=True)
                wait_until(lambda pauses=pauses: len(paused_at()) == pauses)
                visitor.wait_for_step(paused_at()[-1])
                assert visitor.call("compare", photo=3)["psnr"] > 10 and visitor.call("splats", start=0)["payload"]
                if pauses == 1:
                    visitor.call("pause", paused=False)
            assert visitor.picture(CAMERA).std() > 5
        assert isinstance(result.result(120)[-1], Finished)
    assert warnings == []
    assert (out / "splats.ply").read_bytes() == (run / "splats.ply").read_bytes()


def test_a_failing_viewer_says_so_once_and_training_finishes(tmp_path):
    warnings, requests = [], ControlFlags()
    with live(tmp_path / "run", warnings.append, requests) as (viewer, training), Visitor(viewer.url) as visitor:

        def hold(event):
            if isinstance(event, Began):
                wait_until(lambda: requests.preview)
            elif isinstance(event, Previewed):
                visitor.wait_for(lambda state: state["model"])
                for _ in range(2):
                    with pytest.raises(RefusedError, match="no picture"):
                        visitor.picture(CAMERA)

        with patch("splatapp.viewer.display.pictures.picture", side_effect=RuntimeError("no picture")):
            assert isinstance(training(hold, **BRIEF)[-1], Finished)
        visitor.wait_for_step(10)
        visitor.wait_for(lambda state: state["status"]["state"] == "Finished")
    assert warnings == ["the viewer failed, and carries on: RuntimeError: no picture"]


@posix_only
def test_two_ranks_are_watched_paused_and_let_go(tmp_path):
    arguments = tiny_arguments(tmp_path / "run", ranks=2, steps=10**6, stereo_seeds=0)  # it cannot end too soon
    with started(*arguments, "--viewer", "--port", 0) as process:
        url = next(found[0] for line in process.stdout if (found := re.search(r"http://127\.0\.0\.1:\d+", line)))
        with Visitor(url) as visitor:
            visitor.call("pause", paused=True)
            visitor.wait_for(lambda state: state["status"]["state"] == "Paused")
            visitor.wait_for_step(step := visitor.state["status"]["step"])
            assert visitor.picture(CAMERA).std() > 5
            visitor.call("pause", paused=False)
            visitor.wait_for(lambda state: state["status"]["step"] > step)
        process.terminate()
        output = process.communicate(timeout=240)[0]
    assert process.returncode == 128 + signal.SIGTERM, output
    assert "viewer failed" not in output
