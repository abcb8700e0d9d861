"""Kernels as machine code, kept per process and on disk."""

import ctypes
import hashlib
import os
import tempfile
import threading
from collections.abc import Callable
from functools import cache, lru_cache
from pathlib import Path
from typing import Any

import llvmlite
import llvmlite.binding as llvm
from platformdirs import user_cache_path

from ctsid.engine.kernel import KINDS, Design, kernel_source
from ctsid.errors import InputError

_BY_VALUE: dict[str, Any] = {"count": ctypes.c_int64, "scalar": ctypes.c_double}
_SIGNATURE = ctypes.CFUNCTYPE(None, *(_BY_VALUE.get(kind, ctypes.c_void_p) for kind in KINDS))
_compiling = threading.Lock()


@lru_cache(maxsize=512)
def compiled(design: Design) -> Callable[..., None]:
    """It takes `kernel.Arguments`, with arrays by address, and releases the GIL while it runs."""
    with _compiling:
        path = cache_path(design, ".o")
        if (code := _stored(path)) is None:
            code = machine_code(kernel_source(design))
            store(path, hashlib.sha256(code).digest() + code)
        engine = llvm.create_mcjit_compiler(llvm.parse_assembly("", llvm.create_context()), _machine())
        engine.add_object_file(llvm.ObjectFileRef.from_data(code))
        engine.finalize_object()
        kernel = _SIGNATURE(engine.get_function_address("kernel"))
        kernel.engine = engine  # type: ignore[attr-defined]  # It owns the code's memory.
        return kernel


def cache_path(design: Design, suffix: str) -> Path:
    name = hashlib.sha256(_origin() + repr(design).encode()).hexdigest()[:32]
    return Path(os.environ.get("CTSID_CACHE_DIR") or user_cache_path("ctsid")) / "kernels" / f"{name}{suffix}"


@cache
def vector_bytes() -> int:
    features = llvm.get_host_cpu_features()
    return 64 if features.get("avx512f") else 32 if features.get("avx") else 16


def machine_code(source: str) -> bytes:
    machine = _machine()
    module = llvm.parse_assembly(source, llvm.create_context())
    module.triple, module.data_layout = machine.triple, str(machine.target_data)
    options = llvm.create_pipeline_tuning_options(speed_level=1)
    options.loop_unrolling = False
    passes = llvm.create_pass_builder(machine, options)
    passes.getModulePassManager().run(module, passes)
    return bytes(machine.emit_object(module))


def _machine() -> llvm.TargetMachine:
    llvm.initialize_native_target()
    llvm.initialize_native_asmprinter()
    target = llvm.Target.from_triple(llvm.get_process_triple())
    return target.create_target_machine(*_processor(), opt=2, jit=True)


@cache
def _processor() -> tuple[str, str]:
    return llvm.get_host_cpu_name(), llvm.get_host_cpu_features().flatten()


@cache
def _origin() -> bytes:
    """All but the design that decides a kernel's code, so that no update can leave a stale one running."""
    package = Path(__file__).parents[1]
    sources = sorted(path for part in ("engine", "expr", "model") for path in (package / part).glob("*.py"))
    return repr((llvmlite.__version__, _processor())).encode() + b"".join(map(Path.read_bytes, sources))


def _stored(path: Path) -> bytes | None:
    """None if it is missing or torn, since running a torn kernel would crash the process."""
    try:
        content = path.read_bytes()
    except OSError:
        return None
    return content[32:] if hashlib.sha256(content[32:]).digest() == content[:32] else None


def store(path: Path, content: bytes) -> None:
    try:
        path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
        with tempfile.NamedTemporaryFile(dir=path.parent, delete=False) as draft:
            draft.write(content)
        Path(draft.name).replace(path)
    except OSError as error:
        raise InputError(
            f"Cannot keep compiled kernels in {path.parent}: {error.strerror}. "
            "Set CTSID_CACHE_DIR to a writable folder."
        ) from error
