"""How host code hands arrays and programs to the device."""

from collections.abc import Callable, Sequence
from contextlib import nullcontext
from functools import cache, wraps
from pathlib import Path
from typing import NamedTuple, ParamSpec, TypeVar

import jax
import numpy as np
from jax.extend.core import get_opaque_trace_state
from jax.sharding import NamedSharding

from jstl.runtime import memory
from jstl.runtime.aliases import Json, PyTree

P = ParamSpec("P")
T = TypeVar("T")

with jax.ensure_compile_time_eval():
    _NOT_TRACING = get_opaque_trace_state()


class TileLimits(NamedTuple):
    values: int
    least_rows: int
    most_rows: int


def tile_limits() -> TileLimits:
    """A CPU wants tiles that stay in cache, and an accelerator wants few, large kernels."""
    is_cpu = jax.default_backend() == "cpu"
    return TileLimits(1_500_000, 256, 8192) if is_cpu else TileLimits(64_000_000, 1024, 262_144)


def operations_per_second() -> float:
    """Rough, and fixed so that no choice depends on the clock."""
    return 1e11 if jax.default_backend() == "cpu" else 1e13


@cache
def gains_from_bfloat16() -> bool:
    """Whether its products are quicker than float32's. A CPU that has to emulate them is slower."""
    features = Path("/proc/cpuinfo")
    has_instructions = features.exists() and "avx512_bf16" in features.read_text()
    return has_instructions or jax.default_backend() != "cpu"


def put(arrays: PyTree, dtype: np.dtype) -> PyTree:
    """A pytree of arrays as JAX arrays of type `dtype`, on one device."""

    def convert(array: PyTree) -> PyTree:
        if isinstance(array, jax.Array) and not isinstance(array.sharding, NamedSharding):
            return array if array.dtype == dtype else array.astype(dtype)
        return shareable(np.asarray(array), dtype)

    return jax.device_put(jax.tree.map(convert, arrays))


def shareable(array: np.ndarray, dtype: np.dtype) -> np.ndarray:
    """`array` in a form that JAX on a CPU uses without a copy."""
    is_aligned = array.flags.c_contiguous and array.ctypes.data % memory.ALIGNMENT == 0
    if array.dtype == dtype and is_aligned:
        return array
    copy = memory.empty(array.shape, dtype)
    copy[...] = array
    return copy


def capacity(devices: Sequence[jax.Device]) -> int:
    """The bytes that each of this process's `devices` has. A CPU's devices share the host's."""
    limit = (devices[0].memory_stats() or {}).get("bytes_limit")
    return limit or memory.capacity() // len(devices)


def full_precision(function: Callable[P, T]) -> Callable[P, T]:
    """Ask for float32 matrix products, where a GPU would use TF32 and a TPU bfloat16."""

    @wraps(function)
    def precise(*arguments: P.args, **options: P.kwargs) -> T:
        with jax.default_matmul_precision("highest"):
            return function(*arguments, **options)

    return precise


def outside_any_mesh(fit: Callable[P, T]) -> Callable[P, T]:
    """Hide the caller's `jax.set_mesh`, as a fit places its arrays and programs itself."""

    @wraps(fit)
    def unmeshed(*arguments: P.args, **options: P.kwargs) -> T:
        with nullcontext() if jax.sharding.get_abstract_mesh().empty else jax.set_mesh(None):
            return fit(*arguments, **options)

    return unmeshed


def is_tracing() -> bool:
    """Whether this call is inside `jit`, `grad`, `vmap` or the like."""
    return get_opaque_trace_state() != _NOT_TRACING


def program(
    function: Callable[..., PyTree], *, is_brief: bool = True, **keywords: Json
) -> Callable[..., PyTree]:
    """`jax.jit` for host code only. A brief program trades some speed for a quicker compilation."""

    @cache  # on first use, as asking for the backend starts it
    def compiled() -> Callable[..., PyTree]:
        return jax.jit(function, compiler_options=_compiler_options(is_brief), **keywords)

    return wraps(function)(lambda *arguments, **options: compiled()(*arguments, **options))


def programs(
    function: Callable[..., PyTree], **keywords: Json
) -> dict[bool, Callable[..., PyTree]]:
    """Both kinds of `program`, by whether they are brief, for work that may be small or large."""
    return {
        is_brief: program(function, is_brief=is_brief, **keywords) for is_brief in (False, True)
    }


def _compiler_options(is_brief: bool) -> dict[str, Json]:
    if jax.default_backend() == "gpu":
        # Trying out Triton's kernels for each product takes far longer than a whole fit.
        return {"xla_gpu_enable_triton_gemm": False}
    if jax.default_backend() != "cpu":
        return {}
    # Matrix products come from a library, so higher levels only cost compile time.
    options = {"xla_backend_optimization_level": 1, "xla_cpu_prefer_vector_width": 512}
    if is_brief and jax.__version_info__ < (0, 11):
        options["xla_cpu_use_fusion_emitters"] = False  # compiles in half the time; later removed
    return options
