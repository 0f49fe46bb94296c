"""Runs Triton kernels in its interpreter, and compiles them for cards that are not here."""

import functools
import os
import re
import subprocess
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from pathlib import Path
from types import SimpleNamespace
from typing import NamedTuple
from unittest import mock

import numpy as np
import triton
import triton.language as tl
from triton.backends.compiler import GPUTarget
from triton.runtime import JITFunction, interpreter, jit

import splatapp.render.cuda.triton_engine  # noqa: F401  so that the kernels are decorated for the compiler


class Launch(NamedTuple):
    kernel: JITFunction
    arguments: tuple
    constants: dict


@contextmanager
def interpreted():
    """TRITON_INTERPRET=1 for a while, and the list of launches made.

    Triton reads the variable when it decorates a function, its own included, so each is decorated again. Other tests
    in the process still get the compiler.
    """
    launches = []
    again = functools.cache(triton.jit)

    def run(kernel, *arguments, grid, warmup, **constants):
        launches.append(Launch(kernel, arguments, constants))
        with np.errstate(all="ignore"):  # masked lanes divide by zero
            again(kernel.fn)[grid](*arguments, **constants)

    def call(function, *arguments, **keywords):
        # The interpreter would patch the whole language again for every call, which is most of its time.
        if function.fn.__module__.startswith("triton.") and tl.core.is_builtin(tl.core.full):
            interpreter._patch_lang(function.fn)
        return again(function.fn).rewrite()(*arguments, **keywords)

    builder = interpreter.interpreter_builder
    with ExitStack() as stack:
        stack.enter_context(mock.patch.dict(os.environ, TRITON_INTERPRET="1"))
        for owner in (tl, tl.core, tl.math, tl.tensor, tl.dtype):
            stack.callback(_restore, owner, dict(vars(owner)))
        stack.enter_context(mock.patch.multiple(JITFunction, run=run, __call__=call))
        # It works these checks out, and then ignores them unless it is debugging.
        stack.enter_context(mock.patch.object(builder, "options", replace(builder.options, sanitize_overflow=False)))
        yield launches


def _restore(owner, attributes):
    for name in set(vars(owner)) - set(attributes):
        if name in ("__index__", "__bool__", "__repr__"):
            delattr(owner, name)
    for name, value in attributes.items():
        if vars(owner).get(name) is not value:
            setattr(owner, name, value)


def compiled(launch, capability):
    """The kernel, specialised on the launch's arguments by Triton's own launcher, down to machine code."""
    card = SimpleNamespace(
        get_current_device=lambda: f"sm_{capability}",
        get_current_stream=lambda _: 0,
        get_current_target=lambda: GPUTarget("cuda", capability, 32),
    )
    with mock.patch.object(jit, "driver", SimpleNamespace(active=card)):
        return launch.kernel.warmup(*launch.arguments, grid=(1,), **launch.constants)


def resources(kernel, folder):
    """A thread's registers, and the bytes of its stack, which is where registers spill."""
    report = _output_of("cuobjdump", "--dump-resource-usage", kernel, folder)
    return tuple(map(int, re.search(r"REG:(\d+) STACK:(\d+)", report).groups()))


def blend_loop(kernel, exponentials, folder):
    """The machine instructions of the shortest loop that takes this many exponentials."""
    instructions, labels, loops = [], {}, []
    for line in _output_of("nvdisasm", "-c", kernel, folder).splitlines():
        if label := re.match(r"(\.L_x_\d+):", line):
            labels[label[1]] = len(instructions)
        elif instruction := re.match(r"\s+/\*[0-9a-f]{4,}\*/\s+(.*);", line):
            instructions.append(instruction[1])
            if (branch := re.search(r"BRA.*(\.L_x_\d+)", line)) and branch[1] in labels:
                loops.append(instructions[labels[branch[1]] :])
    return min((loop for loop in loops if sum("MUFU.EX2" in x for x in loop) == exponentials), key=len)


def _output_of(tool, option, kernel, folder):
    path = folder / f"{kernel.name}.cubin"
    path.write_bytes(kernel.asm["cubin"])
    command = [Path(triton.__file__).parent / "backends/nvidia/bin" / tool, option, path]
    return subprocess.run(command, capture_output=True, text=True, check=True).stdout
