import shutil

import pytest
import torch
from typer.testing import CliRunner

import splatapp
from splatapp.cli import app
from splatapp.config.files import merge_options, read_options
from splatapp.core.errors import InputError
from splatapp.train.events import Note
from tests.support import (
    ROOT,
    gradients_of,
    metrics_of,
    splat,
    tiny_arguments,
    tiny_trainer,
    train,
    train_until,
)

EXAMPLES = ROOT / "configs" / "plugins"


def example(name):
    config = merge_options(read_options(EXAMPLES / f"{name}.yaml"))
    return config.model_dump(include={"loss", "loss_options", "strategy", "strategy_options"}, exclude_unset=True)


def written(folder, source, name="Mine"):
    (folder / "mine.py").write_text(source)
    return f"{folder / 'mine.py'}:{name}"


def with_loss(reference, engine=None, **options):
    return tiny_trainer(engine, max_gaussians=200, downscale=16, loss=reference, **options)


def test_the_example_loss_trains_and_says_whose_code_runs(tmp_path):
    events = train(tmp_path, **example("smooth_depth"))
    assert metrics_of(tmp_path)["psnr"] > 19
    assert Note(f"Running the Python code in {EXAMPLES / 'smooth_depth.py'}, for the loss SmoothDepth.") in events


@pytest.mark.parametrize("exposure", [False, True])
def test_a_loss_that_is_the_standard_one_gives_the_same_gradients(tmp_path, engine, exposure):
    source = "class Mine:\n def __call__(self, r, t): return t.standard_loss(r.color)"
    mine = gradients_of(with_loss(written(tmp_path, source), engine, exposure=exposure), [1, 2], 3)
    built_in = gradients_of(with_loss(None, engine, exposure=exposure), [1, 2], 3)
    for name in ("loss", "grad_params", "grad_corrections"):
        torch.testing.assert_close(getattr(mine, name), getattr(built_in, name), rtol=1e-3, atol=1e-7)


def test_a_loss_sees_the_photo_and_depths_in_the_captures_units(tmp_path, sample):
    source = "class Mine:\n def __call__(self, r, t):\n  self.seen = r, t\n  return r.depth.mean()"
    trainer = with_loss(written(tmp_path, source))
    assert gradients_of(trainer, [5], 0).grad_params[:, :3].any()
    rendering, target = trainer.strategy.context.plugins.loss.instance.seen
    capture = splatapp.load_capture(sample, downscale=16)
    assert target.name == capture.views[5].name and torch.equal(target.color, capture.photo(capture.views[5]))
    distances = (capture.points - target.camera.position) @ target.camera.viewmat[2, :3]
    assert float(rendering.depth.detach().median()) == pytest.approx(float(distances[distances > 0].mean()), rel=0.5)


def test_a_strategys_state_survives_pruning_resuming_and_sharding(tmp_path):
    options = example("patient_growth") | {"batch_size": 2, "steps": 60}
    train(tmp_path / "whole", **options)
    assert metrics_of(tmp_path / "whole")["psnr"] > 18 and metrics_of(tmp_path / "whole")["gaussians"] > 1200
    train_until(tmp_path / "parts", 20, **options)
    # The plugin has moved, and now also adds a column on one rank only.
    extra = "    def after_step(self, p):\n        import os\n        os.environ['RANK'] == '1' and p.state('x', 2)"
    moved = tmp_path / "patient_growth.py"
    moved.write_text((EXAMPLES / moved.name).read_text() + extra)
    resumed = splat("train", "--resume", tmp_path / "parts", "--ranks", 2, "--set", f"strategy={moved}:PatientGrowth")
    assert resumed.returncode == 0 and "Running the Python code" in resumed.stdout, resumed.stderr
    assert (tmp_path / "parts/splats.ply").read_bytes() == (tmp_path / "whole/splats.ply").read_bytes()
    train(tmp_path / "forgetful", **options | {"strategy_options": {"memory": 0}})
    assert (tmp_path / "forgetful/splats.ply").read_bytes() != (tmp_path / "whole/splats.ply").read_bytes()


def test_opening_a_run_imports_none_of_its_code(tmp_path):
    shutil.copy(EXAMPLES / "smooth_depth.py", tmp_path / "mine.py")
    run = tmp_path / "run"
    train(run, steps=5, loss=f"{tmp_path / 'mine.py'}:SmoothDepth")
    (tmp_path / "mine.py").write_text(f"open({str(tmp_path / 'ran')!r}, 'w').close()")
    assert len(splatapp.load_model(run).gaussians) == metrics_of(run)["gaussians"]
    for command in (["inspect", run], ["eval", run], ["compare", run], ["export", run, tmp_path / "out.spz"]):
        assert CliRunner().invoke(app, list(map(str, command)), catch_exceptions=False).exit_code == 0
    assert not (tmp_path / "ran").exists()


@pytest.mark.parametrize(
    ("source", "options", "message"),
    [
        ("class Mina: pass", {}, "no class Mine. Did you mean Mina"),
        ("class Mine: pass", {}, "no __call__ method"),
        ("x = 1\nclass Mine(", {}, r"mine.py, line 2: SyntaxError"),
        ("\nimport absent_library", {}, r"mine.py, line 2, in <module>: ModuleNotFoundError"),
        ("class Mine:\n def __init__(s, weight=1): pass\n def __call__(s): pass", {"wait": 2}, "'wait'.*: weight"),
        ("class Mine:\n def __call__(s, r, t):\n  return r.colour", {}, "line 3, in __call__: AttributeError"),
        ("class Mine:\n def __call__(s, r, t): return 0.5", {}, "a tensor of one number"),
    ],
)
def test_a_faulty_loss_is_explained(tmp_path, source, options, message):
    with pytest.raises(InputError, match=message):
        train(tmp_path / "run", loss=written(tmp_path, source), loss_options=options, stereo_seeds=0, downscale=16)


@pytest.mark.parametrize(
    ("edit", "message"), [("p.edit(ones, 9 * ones)", "over the budget"), ("p.edit(ones[1:], ones)", "one value")]
)
def test_a_faulty_edit_is_blamed_on_its_line(tmp_path, edit, message):
    source = f"import torch\nclass Mine:\n def refine(s, p):\n  ones = torch.ones(len(p))\n  {edit}"
    with pytest.raises(InputError, match=f"line 5, in refine: .*{message}"):
        train(tmp_path / "run", strategy=written(tmp_path, source), stereo_seeds=0, downscale=16)


def test_a_missing_file_fails_before_anything_is_written(tmp_path):
    with pytest.raises(InputError, match="no such file"):
        CliRunner().invoke(
            app, list(map(str, tiny_arguments(tmp_path / "run", loss="no.py:X"))), catch_exceptions=False
        )
    assert not (tmp_path / "run").exists()
