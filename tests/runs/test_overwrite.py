"""--overwrite replaces a run's own files, and nothing else."""

import shutil

import pytest

from splatapp.core.errors import InputError
from splatapp.train.events import Note
from tests.experiments.commands import command
from tests.support import BRIEF, ROOT, SAMPLE, checkpoint_steps, contents, metrics_of, put, tiny_arguments, train

THEIRS_BESIDE = {
    "checkpoints/step-500/model.pt": b"weights",
    "checkpoints/step-0000002/optimiser.pt": b"moments",
    "checkpoints/download.partial/part": b"half",
    "tensorboard/events.out.tfevents.1700000000.node7.4242.0": b"curves",
    "plugins/mine.py": b"pass",
    "init-mine.ply": b"ply",
}
THEIRS_IN_THE_WAY = {
    "config.yaml": b"steps: 4  # mine\n",
    "splats.ply": b"ply\nformat ascii 1.0\nelement vertex 0\nend_header\n",
    "metrics.json": b'{"psnr": 31.0}',
    "inputs.json": b"[]",
    "report.html": b"<title>My report</title>",
    "curves.jsonl": b'{"step": 1, "loss": 0.5}\n',
    "snapshots/step-0000000.safetensors": b"theirs",
    "checkpoints": b"a file",
}


@pytest.fixture(scope="module")
def finished(tmp_path_factory):
    run = tmp_path_factory.mktemp("finished")
    assert command(*tiny_arguments(run, **BRIEF)).status == 0
    return run


@pytest.fixture
def run(finished, tmp_path):
    return shutil.copytree(finished, tmp_path / "run")


@pytest.mark.parametrize("name", THEIRS_IN_THE_WAY)
def test_a_file_that_is_not_ours_is_named_and_nothing_changes(tmp_path, name):
    theirs = {name: THEIRS_IN_THE_WAY[name]} | ({} if name == "checkpoints" else THEIRS_BESIDE)
    put(tmp_path, theirs)
    for overwrite in (False, True):
        with pytest.raises(InputError, match=f"would replace {name}") as refusal:
            train(tmp_path, overwrite=overwrite, **BRIEF)
        assert "--overwrite" not in str(refusal.value) and contents(tmp_path) == theirs


@pytest.mark.parametrize("name", ["config.yaml", "splats.ply", "report.html"])
def test_a_file_that_the_user_has_replaced_in_a_run_stops_it_too(run, name):
    put(run, {name: THEIRS_IN_THE_WAY[name]})
    before = contents(run)
    with pytest.raises(InputError, match=f"would replace {name}"):
        train(run, overwrite=True, **BRIEF)
    assert contents(run) == before


def test_another_programs_checkpoints_and_curves_outlast_two_runs(tmp_path):
    put(tmp_path, THEIRS_BESIDE)
    for seed in (0, 1):
        assert command(*tiny_arguments(tmp_path, seed=seed, **BRIEF), "--overwrite").status == 0
    after = contents(tmp_path)
    (moved,) = [name for name in after if name.endswith("optimiser.pt")]  # step 2 needed its folder's name
    after["checkpoints/step-0000002/optimiser.pt"] = after[moved]
    assert after.items() >= THEIRS_BESIDE.items() and len(list((tmp_path / "tensorboard").iterdir())) == 2


def test_the_config_that_the_command_reads_is_not_replaced(tmp_path):
    put(tmp_path, mine := {"config.yaml": f"capture: {SAMPLE}\nsteps: 4\n".encode()})
    status, _, err = command("train", "--config", tmp_path / "config.yaml", "--out", tmp_path, "--overwrite")
    assert status == 2 and "would replace config.yaml" in err and contents(tmp_path) == mine


@pytest.mark.parametrize(("old", "new"), [("\nseed: 0\n", "\nseed: 7\n"), ("\nseed: 0\n", "\nseed: 0  # lucky\n")])
def test_a_runs_config_is_kept_if_it_was_edited(run, old, new):
    edited = (run / "config.yaml").read_text().replace(old, new)
    (run / "config.yaml").write_text(edited)
    events = train(run, overwrite=True, **BRIEF)
    assert (run / "config.kept-1.yaml").read_text() == edited
    assert any(isinstance(event, Note) and event.warning and "config.kept-1.yaml" in event.text for event in events)


@pytest.mark.parametrize(("name", "kept"), [("run-v1", set()), ("run-v1-finished", {"config.kept-1.yaml"})])
def test_a_released_run_is_replaced_whole(tmp_path, finished, name, kept):
    """The fixtures' paths were made relative by an edit. That of the capture is undone, and that of a plugin is not."""
    run = shutil.copytree(ROOT / "tests" / "fixtures" / name, tmp_path / "run")
    (run / "config.yaml").write_text((run / "config.yaml").read_text().replace("../../../data/sample", str(SAMPLE)))
    train(run, overwrite=True, **BRIEF)
    assert set(contents(run)) - set(contents(finished)) == kept and checkpoint_steps(run) == [3, 4]
    assert (run / "splats.ply").read_bytes() == (finished / "splats.ply").read_bytes()


def test_a_damaged_run_can_be_replaced(run):
    put(run, {f"checkpoints/step-000000{step}/manifest.json": b"{" for step in (3, 4)})
    (run / "metrics.json").unlink()
    train(run, overwrite=True, **BRIEF | {"steps": 2})
    assert checkpoint_steps(run) == [1, 2] and metrics_of(run)["steps"] == 2


def test_a_kill_during_the_last_write_leaves_the_curves_as_they_were(run, finished):
    (run / "metrics.json").unlink()
    train(run, **BRIEF)
    assert metrics_of(run) and (run / "curves.jsonl").read_bytes() == (finished / "curves.jsonl").read_bytes()
