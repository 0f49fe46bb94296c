import os
import signal
import subprocess
import sys

import pytest

import splatapp
from tests.parallel.ranks import on_ranks
from tests.support import ROOT, SAMPLE, checkpoint_steps, posix_only

QUICK = {"steps": 30, "max_gaussians": 300, "downscale": 16, "stereo_seeds": 0, "device": "cpu"}


def test_a_callback_stops_the_run_and_the_same_call_resumes_it(tmp_path):
    assert splatapp.train_scene(SAMPLE, out=tmp_path, callback=lambda x: x.number == 9 and x.stop(), **QUICK) is None
    assert checkpoint_steps(tmp_path)[-1] == 10 and len(splatapp.load_model(tmp_path).views) == 48
    steps = []
    metrics = splatapp.train_scene(str(SAMPLE), out=str(tmp_path), callback=steps.append, **QUICK)
    assert [step.number for step in steps] == list(range(11, 31)) and (tmp_path / "report.html").is_file()
    assert splatapp.train_scene(SAMPLE, out=tmp_path, callback=pytest.fail, **QUICK) == metrics


@posix_only
@pytest.mark.parametrize(("at", "saved"), [(3, 4), (30, 30)])
def test_ctrl_c_saves_before_it_interrupts(tmp_path, at, saved):
    before = signal.signal(signal.SIGINT, signal.default_int_handler)
    try:
        with pytest.raises(KeyboardInterrupt):
            splatapp.train_scene(
                SAMPLE, out=tmp_path, callback=lambda x: x.number == at and os.kill(os.getpid(), signal.SIGINT), **QUICK
            )
        assert checkpoint_steps(tmp_path)[-1] == saved and signal.getsignal(signal.SIGINT) is signal.default_int_handler
    finally:
        signal.signal(signal.SIGINT, before)


@posix_only
def test_sigusr1_saves_and_sigterm_saves_before_it_ends_the_script(tmp_path):
    script = f"""
import signal, splatapp
signals = {{3: signal.SIGUSR1, 5: signal.SIGTERM}}
callback = lambda step: step.number in signals and signal.raise_signal(signals[step.number])
splatapp.train_scene({str(SAMPLE)!r}, out={str(tmp_path)!r}, callback=callback, **{QUICK})
"""
    assert subprocess.run([sys.executable, "-c", script], cwd=ROOT, timeout=200).returncode == -signal.SIGTERM
    assert checkpoint_steps(tmp_path) == [4, 6]


def test_keywords_win_over_a_config_that_names_the_capture(tmp_path):
    (tmp_path / "a.yaml").write_text(f"capture: {SAMPLE}\nsteps: 5000\nholdout: 12")
    metrics = splatapp.train_scene(out=tmp_path / "run", config=tmp_path / "a.yaml", **QUICK | {"steps": 2})
    assert (metrics["steps"], metrics["test_views"]) == (2, 4)


@pytest.mark.parametrize(
    ("options", "message"),
    [({"stepz": 3}, "Did you mean steps"), ({"ranks": 2}, "torchrun"), ({"capture": None}, "no capture")],
)
def test_mistakes_are_input_errors(tmp_path, options, message):
    with pytest.raises(splatapp.InputError, match=message):
        splatapp.train_scene(out=tmp_path, **{"capture": SAMPLE} | options)


def test_a_capture_knows_its_split():
    capture = splatapp.load_capture(SAMPLE, holdout=20)
    assert [number for number, view in enumerate(capture.views) if view.held_out] == [0, 20, 40]
    assert capture.photo(capture.views[0]).shape == (336, 448, 3)


def test_a_plugin_is_relative_to_the_working_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(ROOT / "configs" / "plugins")
    options = QUICK | {"steps": 2, "loss": "smooth_depth.py:SmoothDepth"}
    assert splatapp.train_scene(SAMPLE, out=tmp_path, **options) == splatapp.train_scene(
        SAMPLE, out=tmp_path, **options
    )


def two_runs_in_a_script(group, folder):
    return [splatapp.train_scene(SAMPLE, out=f"{folder}/{seed}", seed=seed, **QUICK)["ranks"] for seed in (0, 1)]


def test_a_script_with_its_own_group_trains_twice(tmp_path):
    assert on_ranks(2, two_runs_in_a_script, str(tmp_path)) == [[2, 2], [2, 2]]
