"""The hooks of a run, in the order in which they run after a step."""

from splatapp.train.control.limits import Limit
from splatapp.train.events import Listener
from splatapp.train.hooks.checkpoints import ReportCheckpoint, SaveCheckpoint
from splatapp.train.hooks.clearing import FadeFloaters, KeepSkyClear
from splatapp.train.hooks.curves import Evaluate, RecordLoss
from splatapp.train.hooks.densification import Densify, Rebalance, StrategyAfterStep
from splatapp.train.hooks.hook import Hook
from splatapp.train.hooks.reporting import ReportSteps, TrackLoss
from splatapp.train.hooks.viewing import SaveSnapshot, SendPreview
from splatapp.train.results.curves import CurveLog
from splatapp.train.results.writer import RunWriter
from splatapp.train.setup.trainer import Trainer


def standard_hooks(
    trainer: Trainer, writer: RunWriter, curves: CurveLog, checkpoints: SaveCheckpoint, limit: Limit, listen: Listener
) -> list[Hook]:
    plan, scene, runtime, strategy = trainer.plan, trainer.scene, trainer.runtime, trainer.strategy
    return [
        TrackLoss(curves, plan.config, listen),
        # Scores and snapshots come before densification, just after which the model is at its worst.
        Evaluate(runtime, scene, plan.config, curves),
        RecordLoss(curves),
        SaveSnapshot(writer.folder.snapshots, writer.background, runtime.group, scene, plan.config),
        *([FadeFloaters(runtime, scene, plan.config)] if plan.config.remove_floaters else []),
        Densify(strategy, runtime, plan, listen),
        *([KeepSkyClear(trainer.sky, plan.config)] if trainer.sky else []),
        Rebalance(runtime.group, plan),
        StrategyAfterStep(strategy, runtime, plan, needs_flush=trainer.runner.may_retake),
        ReportSteps(limit, listen),
        SendPreview(runtime.group, scene, plan.config, listen),
        checkpoints,  # after the rest, so that a resumed run begins exactly where this one would have gone on
        ReportCheckpoint(checkpoints),
    ]
