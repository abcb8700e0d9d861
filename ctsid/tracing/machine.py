"""LLVM functions as machine code, kept on disk."""

import ctypes
import hashlib
import logging
import os
import secrets
import threading
import weakref
from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import Any, Literal

import llvmlite
import llvmlite.binding as llvm
from platformdirs import user_cache_path

from ctsid.numba_cache import source_digest

log = logging.getLogger("ctsid")

Finish = Literal["draft", "optimised", "vectorised"]
"""How far LLVM takes a function: as it stands, with its variables in registers, or through all its passes."""
_BY_VALUE: dict[str, Any] = {"count": ctypes.c_int64, "scalar": ctypes.c_double}
_compiling = threading.Lock()


def loaded(
    path: Path, kinds: Sequence[str], source: Callable[[], str], finish: Finish
) -> Callable[..., None]:
    """The source's `kernel`, from `path` if it is there. It takes arrays by address, and frees the GIL."""
    with _compiling:
        if (code := _stored(path)) is None:
            code = machine_code(source(), finish)
            store(path, hashlib.sha256(code).digest() + code)
        engine = llvm.create_mcjit_compiler(llvm.parse_assembly("", llvm.create_context()), _machine())
        engine.add_object_file(llvm.ObjectFileRef.from_data(code))
        engine.finalize_object()
        signature = ctypes.CFUNCTYPE(None, *(_BY_VALUE.get(kind, ctypes.c_void_p) for kind in kinds))
        kernel = signature(engine.get_function_address("kernel"))
        # The engine owns the code's memory. Were it collected in a cycle, its context might be freed first.
        weakref.finalize(kernel, engine.close).atexit = False
        return kernel


def cache_path(description: object, source: Path, suffix: str) -> Path:
    """Named after all that decides the code, so that no update leaves a stale one. `source` writes it."""
    decisive = repr((description, source_digest(source), llvmlite.__version__, _processor()))
    name = hashlib.sha256(decisive.encode()).hexdigest()[:32]
    return Path(os.environ.get("CTSID_CACHE_DIR") or user_cache_path("ctsid")) / "kernels" / f"{name}{suffix}"


def store(path: Path, content: bytes) -> None:
    """The cache only saves time, so a full or read-only disk stops nothing."""
    draft = path.with_name(f"{secrets.token_hex(8)}.draft")
    try:
        path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
        draft.write_bytes(content)
        draft.replace(path)
    except OSError as error:
        with suppress(OSError):
            draft.unlink()
        _say_not_kept(path.parent, error.strerror)


@cache
def _say_not_kept(folder: Path, cause: str | None) -> None:
    log.warning(
        f"Cannot keep compiled kernels in {folder} ({cause}), so every start compiles them again. "
        "Set CTSID_CACHE_DIR to a writable folder."
    )


def processor_name() -> str:
    return _processor()[0]


@cache
def fuses() -> bool:
    """Whether the processor multiplies and adds in one instruction. Only old x86 ones say that they don't."""
    return bool(llvm.get_host_cpu_features().get("fma", True))


@cache
def vector_bytes() -> int:
    features = llvm.get_host_cpu_features()
    return 64 if features.get("avx512f") else 32 if features.get("avx") else 16


def machine_code(source: str, finish: Finish = "optimised") -> bytes:
    machine = _machine(0 if finish == "draft" else 2)
    module = llvm.parse_assembly(source, llvm.create_context())
    module.triple, module.data_layout = machine.triple, str(machine.target_data)
    if finish != "draft":
        options = llvm.create_pipeline_tuning_options(speed_level=2)
        options.loop_unrolling = False
        passes = llvm.create_pass_builder(machine, options)
        if finish == "vectorised":
            pipeline = passes.getModulePassManager()
        else:
            pipeline = llvm.create_new_module_pass_manager()
            pipeline.add_sroa_pass()
        pipeline.run(module, passes)
    return bytes(machine.emit_object(module))


def _machine(effort: int = 0) -> llvm.TargetMachine:
    llvm.initialize_native_target()
    llvm.initialize_native_asmprinter()
    target = llvm.Target.from_triple(llvm.get_process_triple())
    return target.create_target_machine(*_processor(), opt=effort, jit=True)


@cache
def _processor() -> tuple[str, str]:
    return llvm.get_host_cpu_name(), llvm.get_host_cpu_features().flatten()


def _stored(path: Path) -> bytes | None:
    """None if it is missing or torn, since running a torn kernel would crash the process."""
    try:
        content = path.read_bytes()
    except OSError:
        return None
    return content[32:] if hashlib.sha256(content[32:]).digest() == content[:32] else None
