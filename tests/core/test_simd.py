import subprocess
import sys

import numpy as np
import pytest
import torch
from llvmlite import binding

from splatapp.simd import jit
from splatapp.simd.buffers import recycled
from splatapp.simd.lanes import WIDTH, exp, exp2, log2
from splatapp.simd.memory import load, store
from splatapp.simd.sources import imported_sources, sources_digest
from tests.support import ROOT


@pytest.mark.parametrize(
    ("function", "exact", "inputs", "rtol", "atol"),
    [
        (exp2, np.exp2, np.linspace(-120, 120, 80_000), 2e-7, 0),
        (exp, np.exp, np.linspace(-20, 20, 80_000), 2e-6, 0),
        (log2, np.log2, np.geomspace(1e-30, 1e30, 80_000), 2e-7, 2e-7),
    ],
)
def test_vector_functions(function, exact, inputs, rtol, atol):
    @jit.numba.njit
    def apply(values, results):
        for index in range(0, len(values), WIDTH):
            store(results, index, function(load(values, index)))

    values = inputs.astype(np.float32)
    results = np.empty_like(values)
    apply(values, results)
    np.testing.assert_allclose(results, exact(values.astype(np.float64)), rtol=rtol, atol=atol)


def test_memory_is_recycled_only_once_nothing_refers_to_it():
    view = torch.from_numpy(recycled("test", (4, 100))[1:])[1:]
    address = view.data_ptr() - 800
    other = recycled("test", (400,))
    assert address % 64 == 0 and other.ctypes.data != address
    del view
    assert recycled("test", (300,)).ctypes.data == address


def test_the_cache_follows_the_helpers_that_a_kernel_imports():
    sources = imported_sources("splatapp.render.cpu.blend")
    assert {"splatapp.simd.lanes", "splatapp.render.conventions", "splatapp.render.cpu.strips"} <= set(sources)
    assert all(sources.values())


@pytest.mark.parametrize(
    "statement",
    [
        "from made.parts.constants import SCALE",
        "from made.parts import constants as c",
        "import made.parts.constants",
        "from .parts.constants import SCALE",
        "from .parts import constants",
        "from made.exported import SCALE",
        "from .exported import *",
        "try:\n    from made.parts import (\n        constants,\n    )\nexcept ImportError:\n    pass",
    ],
)
def test_the_cache_follows_every_form_of_import_and_nothing_else(tmp_path, statement):
    def digest(folder, scale, unrelated):
        files = {
            "__init__.py": "",
            "kernel.py": f"import numpy\n{statement}",
            "unrelated.py": f"OTHER = {unrelated}",
            "parts/__init__.py": "",
            "parts/constants.py": f"SCALE = {scale}",
            "exported/__init__.py": "from ..parts.constants import SCALE",
        }
        for name, source in files.items():
            (tmp_path / folder / "made" / name).parent.mkdir(parents=True, exist_ok=True)
            (tmp_path / folder / "made" / name).write_text(source)
        return sources_digest("made.kernel", tmp_path / folder)

    assert digest("a", 1, 1) == digest("b", 1, 2) != digest("c", 2, 1)


DUMP_KERNELS = """
import sys, pathlib
from numba.core import event
from splatapp.simd.jit import on_first_compile
from splatapp.render.cpu.engine import CpuEngine
from splatapp.render.checks.trial import trial_step
with event.install_recorder("numba:compile") as record, on_first_compile(lambda _: print("compiling")):
    trial_step(CpuEngine())
for function in {item.data["dispatcher"] for _, item in record.buffer}:
    if function.targetoptions.get("nogil"):
        pathlib.Path(sys.argv[1], function.__name__ + ".ll").write_text(function.inspect_llvm(function.signatures[0]))
"""


def test_first_run_says_so_is_cached_and_its_kernels_compile_for_aarch64(tmp_path, monkeypatch):
    monkeypatch.setenv("NUMBA_CACHE_DIR", str(tmp_path / "cache"))
    monkeypatch.setenv("NUMBA_CPU_NAME", "generic")
    command = [sys.executable, "-c", DUMP_KERNELS, tmp_path]
    first, second = (subprocess.check_output(command, cwd=ROOT, text=True) for _ in range(2))
    assert (first, second) == ("compiling\n", "")

    binding.initialize_all_targets()
    binding.initialize_all_asmprinters()
    triple = "aarch64-unknown-linux-gnu"
    machine = binding.Target.from_triple(triple).create_target_machine(cpu="generic", features="+neon")
    assembly = {}
    for path in tmp_path.glob("*.ll"):
        assert "llvm.x86" not in path.read_text()
        module = binding.parse_assembly(path.read_text())
        module.triple, module.data_layout = triple, str(machine.target_data)
        assembly[path.stem] = machine.emit_assembly(module)
    for name in ("_project", "_project_backward", "_measure", "_blend", "_blend_backward", "_loss", "_adam"):
        assert "fmla\tv" in assembly[name], f"{name} has no NEON multiply-add"
