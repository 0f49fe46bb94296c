"""A lone rank's step with capacities and replays gives the bits of the plain step, whatever happens on the way."""

import itertools
import signal

import numpy as np
import pytest

from splatapp.core.control import ControlFlags
from splatapp.render.bounded import Capacity
from splatapp.train.benchmark.timing import take_step
from splatapp.train.events import Note, Stepped, Stopped
from splatapp.train.losses.photometric import PhotometricLoss
from splatapp.train.setup import start
from splatapp.train.step.bounded import capacity, replay
from splatapp.train.step.bounded.capacity import CapacityPlanner
from splatapp.train.step.bounded.stepper import BoundedStepper
from tests.capture import rooms
from tests.render.bounded_doubles import BoundedCpuEngine, CallAgain
from tests.support import metrics_of, tiny_trainer, train

SHORT = {"steps": 70, "max_gaussians": 700, "stereo_seeds": 0, "grow_every": 0.2}
RECIPES = {
    "plain": {},
    "corrections": {"exposure": True, "refine_poses": True, "batch_size": 3, "antialiased": True},
    "outdoors": {"exposure": True, "bilateral_grid": True, "mask_transients": True, "remove_floaters": True},
    "surfaces": {"surfaces": True, "batch_size": 2},
    "mcmc": {"strategy": "mcmc", "sparse_adam": False},
    "half size first": {"downscale": 2, "steps": 24, "coarse_until": 0.55, "grow_every": 0.9},
}


class Counting(CallAgain):
    replays = 0

    def capture(self, work):
        def counted():
            Counting.replays += 1
            return work()

        return counted


@pytest.fixture
def overflows(monkeypatch):
    """Room that is cut down every few steps, so that steps overflow all through a run. Lists those that did."""
    found, for_step, clear = [], CapacityPlanner.for_step, BoundedStepper.clear_overflow
    calls = itertools.count()

    def forgetful(planner, *model):
        if next(calls) % 29 == 28:
            planner._room = np.minimum(planner._room, 0.7 * planner._peak if planner._peak.all() else np.inf)
        return for_step(planner, *model)

    monkeypatch.setattr(capacity, "_FIRST_PAIRS_PER_GAUSSIAN", 0.1)
    monkeypatch.setattr(CapacityPlanner, "for_step", forgetful)
    monkeypatch.setattr(BoundedStepper, "clear_overflow", lambda stepper: (found.append(1), clear(stepper)))
    return found


@pytest.fixture(scope="module")
def plain_run(tmp_path_factory):
    train(run := tmp_path_factory.mktemp("plain") / "run", **SHORT)
    return run


def use(monkeypatch, recorder=CallAgain):
    monkeypatch.setattr(start, "choose_engine", lambda *_: BoundedCpuEngine(recorder))


def warnings_of(events):
    return [event.text for event in events if isinstance(event, Note) and event.warning]


def same_model(one, other):
    return (one / "splats.ply").read_bytes() == (other / "splats.ply").read_bytes()


@pytest.mark.parametrize("recipe", RECIPES)
def test_overflows_and_replays_change_no_bit(recipe, overflows, tmp_path, monkeypatch):
    options = SHORT | RECIPES[recipe]
    train(tmp_path / "plain", **options)
    use(monkeypatch, Counting)
    monkeypatch.setattr(Counting, "replays", 0)
    assert warnings_of(train(tmp_path / "bounded", **options)) == []
    assert same_model(tmp_path / "plain", tmp_path / "bounded")
    assert len(overflows) >= 2
    if options.get("surfaces"):  # Its losses wait for the device, so no step of it can be recorded.
        assert Counting.replays == 0
    else:
        assert Counting.replays > options["steps"] / 3
    assert metrics_of(tmp_path / "bounded")["skipped_steps"] == 0


def test_late_results_change_no_bit_where_faces_share_their_corrections(tmp_path, monkeypatch):
    room = rooms.write_posed(tmp_path / "room", rooms.sphere(120), rooms.walk(5), camera_model="EQUIRECTANGULAR")
    options = {"capture": room, "downscale": 1, "steps": 40, "exposure": True, "refine_poses": True}
    train(tmp_path / "plain", **options)
    use(monkeypatch)
    train(tmp_path / "bounded", **options)
    assert same_model(tmp_path / "plain", tmp_path / "bounded")


def test_a_resume_changes_no_bit(plain_run, overflows, tmp_path, monkeypatch):
    use(monkeypatch)
    flags = ControlFlags()

    def stop(event):
        if isinstance(event, Stepped) and event.step >= 30:
            flags.stop_signal = signal.SIGTERM

    assert isinstance(train(tmp_path / "run", stop, flags, **SHORT)[-1], Stopped)
    train(tmp_path / "run", **SHORT, cuda_graph=False)
    assert overflows and same_model(plain_run, tmp_path / "run")


class Refusing(CallAgain):
    def capture(self, work):
        raise RuntimeError("operation not permitted when stream is capturing")


class Crashing(CallAgain):
    def capture(self, work):
        def crash():
            work()
            raise RuntimeError("invalid graph")

        return crash


class Doubling(CallAgain):
    def capture(self, work):
        return lambda: (work(), work())[0]


@pytest.mark.parametrize(
    ("recorder", "cause"), [(Refusing, "not permitted"), (Crashing, "invalid graph"), (Doubling, "another result")]
)
def test_a_bad_graph_costs_a_warning_and_nothing_else(plain_run, recorder, cause, tmp_path, monkeypatch):
    use(monkeypatch, recorder)
    [warning] = warnings_of(train(tmp_path / "run", **SHORT))
    assert cause in warning and "without CUDA graphs" in warning and same_model(plain_run, tmp_path / "run")


def test_a_loss_that_reads_the_host_and_claims_not_to_is_found_out(tmp_path, monkeypatch):
    right = PhotometricLoss.loss_and_gradient

    def fading(term, frame, view):
        loss, gradient = right(term, frame, view)
        return loss, gradient.mapped(lambda plane: plane * (1 - view.progress))

    monkeypatch.setattr(PhotometricLoss, "loss_and_gradient", fading)
    use(monkeypatch)
    assert "another result" in warnings_of(train(tmp_path / "run", **SHORT | {"steps": 20}))[0]


@pytest.mark.parametrize("cause", ["plugin", "option"])
def test_steps_that_are_not_recorded(cause, tmp_path):
    (tmp_path / "own.py").write_text("class Own:\n  def __call__(self, drawn, _): return drawn.alpha.mean()")
    options = {"loss": f"{tmp_path / 'own.py'}:Own"} if cause == "plugin" else {"cuda_graph": False}
    trainer = tiny_trainer(BoundedCpuEngine(pytest.fail), **SHORT, **options)
    results = [result for _ in range(3) for result in take_step(trainer)] + trainer.runner.flush(trainer.state)
    assert [result.step for result in results if np.isfinite(result.loss)] == [1, 2, 3]


def test_photos_of_many_sizes_are_not_worth_recording(plain_run, tmp_path, monkeypatch):
    monkeypatch.setattr(replay, "_MOST_KINDS", 0)
    use(monkeypatch, Refusing)
    assert warnings_of(train(tmp_path / "run", **SHORT)) == [] and same_model(plain_run, tmp_path / "run")


def test_the_capacity_follows_the_need_and_seldom_changes():
    planner, rng, capacities, overflowed = CapacityPlanner(50), np.random.default_rng(0), [], 0
    for step in range(3000):
        gaussians, shrink = 10_000 * (1 + min(step // 100, 9)), 2 if step < 500 else 1
        share = rng.uniform(0.5, 1) * (0.3 if step >= 2000 else 1)
        needed = Capacity(int(0.4 * gaussians * share), int(20 * gaussians * share / shrink**2))
        capacities.append(room := planner.for_step(gaussians, shrink))
        overflowed += any(np.greater(needed, room))
        planner.note(needed)
    assert overflowed <= 2 and len(set(capacities)) <= 20
    assert capacities[-1].pairs <= 1.3 * 0.3 * 20 * 100_000


def test_a_step_on_half_size_photos_that_is_taken_again_gets_its_room():
    planner = CapacityPlanner(50)
    planner.for_step(100, 2), planner.for_step(100, 1)
    planner.note(Capacity(50, 10**6))
    assert planner.for_step(100, 2).pairs > 10**6


def test_the_first_replay_is_compared_once_however_the_run_begins(overflows, tmp_path, monkeypatch):
    verify, calls = replay.Replayer._verify, []
    monkeypatch.setattr(replay.Replayer, "_verify", lambda *x: (calls.append(1), verify(*x))[1])
    use(monkeypatch)
    train(tmp_path / "run", **SHORT | {"steps": 20, "grow_every": 0.9})
    assert overflows and len(calls) == 1


def test_work_after_every_step_keeps_the_recordings_when_memory_is_short(tmp_path, monkeypatch):
    monkeypatch.setattr(Counting, "is_memory_short", lambda _: True)
    monkeypatch.setattr(Counting, "replays", 0)
    use(monkeypatch, Counting)
    train(tmp_path / "run", **SHORT, strategy="mcmc")
    assert Counting.replays > 10
