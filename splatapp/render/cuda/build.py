"""Finds out whether gsplat's CUDA extension works, before any data is loaded, and builds it ahead for clusters."""

import importlib
import importlib.util
import os
import re
import shutil
import sys
import sysconfig
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from importlib.metadata import version
from pathlib import Path
from typing import Any

import torch
from filelock import FileLock
from platformdirs import user_cache_path

from splatapp.core.errors import InputError, SplatError
from splatapp.system.atomic import write_atomically

INSTALL_TRITON = "pip install triton-windows" if os.name == "nt" else "pip install triton"
_WAY_OUT = "Fix that, or train without the GPU: --device cpu"
_BACKEND, _PREBUILT, _EXTENSION = "gsplat.cuda._backend", "gsplat.csrc", "gsplat_cuda"
# Code for 8.0 also runs on 8.6 and 8.9, and the driver compiles the PTX for anything after 9.0.
_USUAL_CARDS = "7.5;8.0;9.0+PTX"
_USES_MSVC = os.name == "nt"
# gsplat 1.5.3 passes GCC's flags to every compiler. MSVC stops at the first of these, and ignores the others.
_IN_MSVC_TERMS = {"-Wno-attributes": [], "-O3": ["/O2"], "-O0": ["/Od"]}
_NVCC_FLAGS_FOR_MSVC = [
    "-DWIN32_LEAN_AND_MEAN",  # or windows.h defines `small`, which is a name in the headers of torch 2.10 and 2.11
    "-Xcompiler=/Zc:preprocessor",  # the headers of CUDA 13.2 refuse MSVC's older preprocessor
    "-allow-unsupported-compiler",  # a Visual Studio that is newer than nvcc, as gsplat's own wheels allow
]


def require_gpu() -> None:
    if not torch.cuda.is_available():
        cause = "torch sees no NVIDIA GPU" if torch.version.cuda else "this build of torch has no CUDA support"
        raise InputError(f"--device cuda: {cause}. {_WAY_OUT}")


def require_gsplat() -> Any:
    """Load gsplat's extension, building it on first use, or say why that cannot be done."""
    require_gpu()  # with nvcc at hand, gsplat would start a long build that cannot succeed
    if _BACKEND not in sys.modules and ahead_path().is_file() and not has_prebuilt_wheel():
        with suppress(ImportError):  # then gsplat builds its own
            _offer_as_prebuilt(ahead_path())
    return _load_backend({})


def build_ahead() -> tuple[Path, str | None]:
    """Build with or without a GPU. Returns the extension, and its cards unless gsplat came with it.

    gsplat will not load even its own finished build where there is no nvcc, so a copy is kept for us to load.
    """
    if not torch.version.cuda:
        raise InputError(
            f"torch {torch.__version__} has no CUDA support, so gsplat cannot be built for it.\n"
            "Install the CUDA build of torch that the GPU machines will use: https://pytorch.org/get-started"
        )
    cards = os.environ.get("TORCH_CUDA_ARCH_LIST") or _USUAL_CARDS
    built = Path(_load_backend({"TORCH_CUDA_ARCH_LIST": cards}).__file__)
    if has_prebuilt_wheel():
        return built, None
    ahead_path().parent.mkdir(parents=True, exist_ok=True)
    write_atomically(ahead_path(), built.read_bytes())
    return ahead_path(), cards


def ahead_path() -> Path:
    """A build serves one gsplat, one torch and one Python."""
    folder = f"gsplat-{version('gsplat')}-torch-{torch.__version__}-cuda-{torch.version.cuda}"
    name = _EXTENSION + sysconfig.get_config_var("EXT_SUFFIX")
    return user_cache_path("splatapp", appauthor=False) / folder / name


def is_gsplat_built() -> bool:
    """Whether loading it takes seconds, and not minutes."""
    if has_prebuilt_wheel() or ahead_path().is_file() or _BACKEND in sys.modules:
        return True
    from torch.utils.cpp_extension import _get_build_directory  # late, because it loads setuptools

    with suppress(OSError):  # it makes the folder
        return any(Path(_get_build_directory(_EXTENSION, False), _EXTENSION + end).is_file() for end in (".so", ".lib"))
    return False


def has_prebuilt_wheel() -> bool:
    package = importlib.util.find_spec("gsplat")
    folders = package.submodule_search_locations or [] if package else []
    return any(path.suffix in (".so", ".pyd") for folder in folders for path in Path(folder).glob("csrc.*"))


def _offer_as_prebuilt(path: Path) -> None:
    spec = importlib.util.spec_from_file_location(_EXTENSION, path)
    assert spec and spec.loader
    extension = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(extension)
    sys.modules[_PREBUILT] = extension


def _load_backend(variables: dict[str, str]) -> Any:
    if loaded := getattr(sys.modules.get(_BACKEND), "_C", None):
        return loaded  # `render_view` comes here on every call, and must not queue behind another process's build
    if not shutil.which("ninja"):  # pip put it beside `splat`, in an environment that may not be activated
        variables = {**variables, "PATH": sysconfig.get_path("scripts") + os.pathsep + os.environ.get("PATH", "")}
    try:
        with ExitStack() as stack:
            stack.enter_context(_environment(variables))
            if _USES_MSVC:
                stack.enter_context(_flags_for_msvc())
            # gsplat deletes another process's half-finished build, so ranks that torchrun started take turns.
            with suppress(OSError, NotImplementedError):
                folder = user_cache_path("splatapp", appauthor=False, ensure_exists=True)
                stack.enter_context(FileLock(folder / "gsplat-build.lock"))
            extension = importlib.import_module(_BACKEND)._C
    except Exception as error:
        raise SplatError(f"gsplat's CUDA extension failed to build: {first_cause(error)}\n{_WAY_OUT}") from error
    if extension is None:
        raise SplatError(
            f"gsplat needs the CUDA {torch.version.cuda} toolkit to build, and found no nvcc on PATH or under "
            f"CUDA_HOME. On a cluster, run `splat doctor --build` on a node that has it.\n{_WAY_OUT}"
        )
    return extension


@contextmanager
def _flags_for_msvc() -> Iterator[None]:
    """gsplat builds while it is imported, with flags that no setting changes, so its call to torch is intercepted."""
    from torch.utils import cpp_extension  # late, because it loads setuptools

    builder: Any = cpp_extension
    build = builder._jit_compile

    def adapted(name: str, sources: list[str], flags: list[str], nvcc_flags: list[str], *rest: Any, **more: Any) -> Any:
        if not shutil.which("cl"):  # torch would only say that `where cl` failed
            raise RuntimeError(
                "MSVC's cl.exe is not on PATH. Install Visual Studio's C++ build tools, "
                "and start splat from their x64 Native Tools Command Prompt."
            )
        flags = [new for flag in flags for new in _IN_MSVC_TERMS.get(flag, [flag])]
        return build(name, sources, flags, nvcc_flags + _NVCC_FLAGS_FOR_MSVC, *rest, **more)

    builder._jit_compile = adapted
    try:
        yield
    finally:
        builder._jit_compile = build


@contextmanager
def _environment(variables: dict[str, str]) -> Iterator[None]:
    before = {name: os.environ[name] for name in variables if name in os.environ}
    os.environ.update(variables)
    try:
        yield
    finally:
        for name in variables:
            del os.environ[name]
        os.environ.update(before)


def first_cause(error: BaseException) -> str:
    """A failed build's message is the whole compiler log, and Triton's begins with the kernel's source."""
    message = getattr(error, "error_message", None) or str(error)
    if error.__cause__ and type(error).__name__ == "CompilationError":
        return first_cause(error.__cause__)
    lines = [line.strip() for line in message.splitlines() if line.strip()] or [type(error).__name__]
    complaints = [line for line in lines if re.search(r"error:|fatal|error (C|D|LNK)\d", line)]
    return (complaints or lines)[0][:400]
