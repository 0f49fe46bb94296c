"""The commands that gsplat's own build script and torch would give to MSVC. No compiler is run."""

import shutil
import sys
from pathlib import Path
from types import SimpleNamespace

import gsplat.cuda
import pytest
import torch
from torch.utils import cpp_extension
from torch.utils._cpp_extension_versioner import ExtensionVersioner

from splatapp.core.errors import SplatError
from splatapp.render.cuda import build

pytestmark = pytest.mark.skipif(build.has_prebuilt_wheel(), reason="this gsplat came built")


@pytest.fixture
def builds(monkeypatch, tmp_path):
    """The arguments of each build that torch would start, on a machine with a GPU and every tool."""
    calls, extension = [], SimpleNamespace()
    (tmp_path / "bin").mkdir()
    (tmp_path / "bin" / "nvcc").touch()
    monkeypatch.setenv("TORCH_EXTENSIONS_DIR", str(tmp_path))
    monkeypatch.setattr(torch.cuda, "is_available", lambda: True)
    monkeypatch.setattr(shutil, "which", lambda name: name)
    monkeypatch.setattr(build, "user_cache_path", lambda *_, **__: tmp_path)
    monkeypatch.setattr(cpp_extension, "JIT_EXTENSION_VERSIONER", ExtensionVersioner())
    monkeypatch.setattr(cpp_extension, "_find_cuda_home", lambda: str(tmp_path))
    monkeypatch.setattr(cpp_extension, "_write_ninja_file_and_build_library", lambda **x: calls.append(x))
    monkeypatch.setattr(cpp_extension, "_import_module_from_library", lambda *_: extension)
    for owner, name in [
        (sys.modules, "gsplat.cuda._backend"),
        (sys.modules, "gsplat.csrc"),
        (vars(gsplat.cuda), "_backend"),
    ]:
        monkeypatch.setitem(owner, name, None)  # so that it is put back, or removed, afterwards
        monkeypatch.delitem(owner, name)
    return calls


@pytest.mark.parametrize(("fast", "level"), [("0", "/O2"), ("1", "/Od")])
def test_msvc_gets_only_flags_that_it_knows(builds, monkeypatch, fast, level):
    monkeypatch.setattr(build, "_USES_MSVC", True)
    monkeypatch.setenv("FAST_COMPILE", fast)
    original = cpp_extension._jit_compile
    assert build.require_gsplat() is sys.modules["gsplat.cuda._backend"]._C
    (call,) = builds
    assert call["extra_cflags"] == [level]
    assert {"-use_fast_math", "-DWIN32_LEAN_AND_MEAN", "-Xcompiler=/Zc:preprocessor"} < set(call["extra_cuda_cflags"])
    assert "ext.cpp" in [Path(source).name for source in call["sources"]] and len(call["extra_include_paths"]) == 2
    assert cpp_extension._jit_compile is original


def test_other_compilers_get_gsplats_own_flags(builds, monkeypatch):
    monkeypatch.setattr(build, "_USES_MSVC", False)
    build.require_gsplat()
    assert [(x["extra_cflags"], x["extra_cuda_cflags"]) for x in builds] == [
        (["-O3", "-Wno-attributes"], ["-O3", "-use_fast_math"])
    ]


def test_a_shell_without_msvc_is_told_where_to_find_it(builds, monkeypatch):
    monkeypatch.setattr(build, "_USES_MSVC", True)
    monkeypatch.setattr(shutil, "which", lambda name: None if name == "cl" else name)
    original = cpp_extension._jit_compile
    with pytest.raises(SplatError, match=r"cl\.exe is not on PATH.*x64 Native Tools"):
        build.require_gsplat()
    assert builds == [] and cpp_extension._jit_compile is original


@pytest.mark.parametrize(
    "complaint",
    [
        "cl : Command line error D8021 : invalid numeric argument '/Wno-attributes'",
        "Adam.cpp(3): error C2065: 'x': undeclared identifier",
        "ext.o : error LNK2019: unresolved external symbol",
    ],
)
def test_msvcs_complaint_is_found_in_the_log(complaint):
    log = (
        f"Error building extension 'gsplat_cuda': [1/30] cl /showIncludes\nFAILED: Adam.o\n{complaint}\nninja: stopped"
    )
    assert build.first_cause(RuntimeError(log)) == complaint
