"""`splat doctor`."""

import textwrap
from typing import Annotated

import typer

from splatapp.cli.common.terminal import say

_MARGIN = 21


def doctor(
    build: Annotated[
        bool, typer.Option("--build", help="First build gsplat, for GPU nodes without nvcc. Needs no GPU.")
    ] = False,
    benchmark: Annotated[
        bool, typer.Option("--benchmark", help="Also time a training step on each engine, on a made-up scene.")
    ] = False,
) -> None:
    """Check that this machine can train, and say how to fix what cannot."""
    from splatapp.experiments.doctor.checks import examine
    from splatapp.render.cuda.build import build_ahead
    from splatapp.simd.jit import on_first_compile

    if build:
        path, cards = build_ahead()
        say(f"Built gsplat for compute capabilities {cards}: {path}" if cards else f"gsplat came built: {path}")
    problems = 0
    with on_first_compile(say):
        for finding in examine():
            say(f"{'PROBLEM' if finding.fix else 'ok':<9}{finding.subject:<{_MARGIN - 9}}{finding.text}")
            if finding.fix:
                say(textwrap.indent(f"Fix: {finding.fix}", " " * _MARGIN))
                problems += 1
        if benchmark:
            _benchmark()
    say(f"{problems} problem{'s' * (problems > 1)}." if problems else "No problems.")
    raise typer.Exit(1 if problems else 0)


def _benchmark() -> None:
    from splatapp.train.benchmark.timing import Workload, time_engines

    workload = Workload()
    say(f"\nA training step on {workload.gaussians:,} Gaussians, at {workload.size[0]} x {workload.size[1]}:")
    for timing in time_engines(workload):
        say(f"{timing.engine:<{_MARGIN}}{timing.text}")
    say("")
