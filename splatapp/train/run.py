"""Carries out a job on one rank: sets it up, trains to the end, and writes the results."""

from contextlib import ExitStack, closing
from dataclasses import replace

from splatapp.core.control import ControlFlags
from splatapp.parallel.group import Group
from splatapp.runs.folder import RunFolder
from splatapp.runs.manifest import Phase
from splatapp.runs.metrics import Metrics
from splatapp.simd.jit import on_first_compile
from splatapp.simd.threads import using_threads
from splatapp.system.cores import available_cores
from splatapp.train.control.clock import RunClock
from splatapp.train.control.driver import Driver
from splatapp.train.control.faults import StepOutOfMemoryError, is_recoverable
from splatapp.train.control.limits import make_limit
from splatapp.train.events import Began, Findings, Finished, Listener, Note
from splatapp.train.hooks.checkpoints import SaveCheckpoint
from splatapp.train.hooks.standard import standard_hooks
from splatapp.train.job import Job
from splatapp.train.loop import train_loop
from splatapp.train.results.curves import CurveLog
from splatapp.train.results.ending import Ending
from splatapp.train.results.evaluate import score_views
from splatapp.train.results.findings import KeptRenders, gather_findings
from splatapp.train.results.metrics import gather_metrics
from splatapp.train.results.stages import StageClock
from splatapp.train.results.survey import survey_and_prune
from splatapp.train.results.transients import Transients, find_transients
from splatapp.train.results.writer import RunWriter
from splatapp.train.setup.start import start_job
from splatapp.train.setup.trainer import Trainer

LONG_SURVEY_SECONDS = 20.0


def run_job(job: Job, group: Group, listen: Listener, control: ControlFlags) -> int:
    """Called on every rank. Returns 0, or the signal that stopped the run."""
    folder, clock = RunFolder(job.out), RunClock(job.started)
    with ExitStack() as stack:
        stack.enter_context(using_threads(job.config.threads or max(1, available_cores() // group.local_size)))
        stack.enter_context(on_first_compile(lambda text: listen(Note(text))))
        trainer = start_job(job, folder, group, clock, listen, stack)
        if trainer is None:
            return 0
        # It is closed before the folder's lock is released.
        return stack.enter_context(closing(_Run(trainer, folder, clock, listen, control))).to_the_end()


class _Run:
    def __init__(
        self, trainer: Trainer, folder: RunFolder, clock: RunClock, listen: Listener, control: ControlFlags
    ) -> None:
        self._trainer, self._folder, self._clock, self._listen, self._control = trainer, folder, clock, listen, control
        group = trainer.runtime.group
        self._stages = StageClock(clock, trainer.state.counters)
        self._writer = RunWriter(folder, group, trainer.scene, trainer.plan.config, self._stages, listen)
        self._curves = CurveLog(folder.curves, group.rank, clock, listen)
        self._ending = Ending(self._writer, control, listen)

    def close(self) -> None:
        self._writer.background.close()

    def to_the_end(self) -> int:
        state, runtime = self._trainer.state, self._trainer.runtime
        try:
            return self._finish() if self._train() else self._ending.stop(state)
        except (StepOutOfMemoryError, MemoryError, RuntimeError) as error:
            if not is_recoverable(error, runtime.group, state.shard):
                raise
        # Out here, the failed work's tensors have been freed.
        runtime.images.keep_on_device(0)
        runtime.engine.release_buffers()
        self._ending.give_up_for_memory(state)

    def _train(self) -> bool:
        trainer, listen, group = self._trainer, self._listen, self._trainer.runtime.group
        state, config = trainer.state, trainer.plan.config
        limit = make_limit(trainer.plan, self._clock, group.rank)
        checkpoints = SaveCheckpoint(self._writer, config, limit, listen)
        driver = Driver(
            runner=trainer.runner,
            limit=limit,
            hooks=standard_hooks(trainer, self._writer, self._curves, checkpoints, limit, listen),
            control=self._control,
            checkpoint_is_overdue=checkpoints.is_overdue,
            group=group,
            clock=self._clock,
            listen=listen,
        )
        self._control.training = True
        if group.rank == 0:
            self._folder.forget_after(state.counters.step)
        listen(Began(state.counters.step))
        self._stages.enter("loop")
        try:
            is_done = train_loop(state, trainer.scene, config, trainer.sampler, driver)
        except Exception:  # but not KeyboardInterrupt, which asks to quit without waiting
            checkpoints.collect(wait=True)
            raise
        self._stages.enter("finish" if is_done else "loop")
        checkpoints.collect(wait=True)
        return is_done

    def _finish(self) -> int:
        trainer, state, runtime = self._trainer, self._trainer.state, self._trainer.runtime
        config, counters, epoch_steps = trainer.plan.config, state.counters, trainer.sampler.epoch_steps
        runtime.engine.release_buffers()
        if config.time_limit and counters.step < epoch_steps:
            self._listen(Note("the time limit left no time to train on every photo. Raise it, or --downscale.", True))
        if state.phase != Phase.SURVEYED:  # a run that resumes in that phase has its last checkpoint already
            # The survey takes about an epoch and cannot be stopped, so a long one comes after a checkpoint.
            epoch_seconds = self._clock.seconds / counters.step * epoch_steps
            if runtime.group.broadcast(lambda: epoch_seconds > LONG_SURVEY_SECONDS):
                self._writer.save_checkpoint(state)
            survey_and_prune(state, runtime, trainer.scene, trainer.sampler, config)
            self._writer.begin_checkpoint(state)
        renders = KeptRenders(runtime)
        views = score_views(state, runtime, trainer.scene, config, renders.add, in_full=True)
        masked = Transients({}, {})
        if config.mask_transients:
            masked = find_transients(state, runtime, trainer.objective, trainer.scene, trainer.sampler, config)
        has_checkpoint = self._writer.end_checkpoint() is None
        metrics = gather_metrics(counters, runtime, trainer.scene, views, self._stages)
        metrics.masked_shares = masked.shares
        self._curves.record(counters, metrics.psnr, metrics.ssim)
        if stopped_by := self._ending.finish(state, metrics, has_checkpoint):
            return stopped_by
        findings = self._findings(metrics, renders)
        self._listen(Finished(self._folder.path, metrics, findings and replace(findings, masked=masked.pictures)))
        return 0

    def _findings(self, metrics: Metrics, renders: KeptRenders) -> Findings | None:
        """The run is finished, so a lack of memory costs nothing: the report can load what it needs."""
        trainer = self._trainer
        try:
            return gather_findings(trainer.state, trainer.runtime, trainer.scene, trainer.plan.config, metrics, renders)
        except (MemoryError, RuntimeError) as error:
            if not is_recoverable(error, trainer.runtime.group, trainer.state.shard):
                raise
            return None
