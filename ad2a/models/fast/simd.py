"""Vectors of floats for numba, whose own vectoriser gives up on loops over eight channels.

LLVM turns them into whatever the processor has. Nothing here checks bounds. numba's cache watches only the
file that a kernel is in: after an edit here, delete `__pycache__`.
"""

import operator
import os
from collections.abc import Callable
from functools import partial
from typing import Any

from llvmlite import binding, ir
from numba import njit, types
from numba.core import cgutils
from numba.extending import intrinsic, models, overload, register_model

LANES = 8  # the channels of a volume come in vectors of so many
# The lanes of the widest vector. numba keeps compiled kernels apart by the same features.
_ASKED = os.environ.get("NUMBA_CPU_FEATURES")
_FEATURES = binding.get_host_cpu_features().flatten() if _ASKED is None else _ASKED
WIDE = 16 if "+avx512f" in _FEATURES else LANES
FUSE = ("contract",)  # a product and a sum may become one instruction; nothing is reordered

# A kernel is called from Python, and kept on disk once compiled; a helper is called only from kernels.
# None allocates, so none counts references.
_compiled: Any = partial(njit, error_model="numpy", no_cfunc_wrapper=True, _nrt=False)
kernel = _compiled(cache=True, nogil=True)
helper = _compiled(no_cpython_wrapper=True)
Pointer = Any  # to float32; it has no type outside numba


class Vector(types.Type):
    def __init__(self, lanes: int) -> None:
        super().__init__(f"Vector{lanes}")
        self.lanes = lanes


def floats(lanes: int) -> Any:
    return ir.VectorType(ir.FloatType(), lanes)


@register_model(Vector)
class _VectorModel(models.PrimitiveModel):
    def __init__(self, manager: Any, kind: Vector) -> None:
        super().__init__(manager, kind, floats(kind.lanes))


vector, wide = Vector(LANES), Vector(WIDE)
pointer = types.CPointer(types.float32)
index = types.intp


def instruction(signature: Any) -> Callable[[Callable[..., Any]], Any]:
    """Make `emit(builder, *arguments)`, which writes LLVM code, callable in kernels without `builder`."""

    def decorate(emit: Callable[..., Any]) -> Any:
        def generate(context: Any, builder: Any, given: Any, arguments: Any) -> Any:
            values = cgutils.unpack_tuple(builder, arguments[0])
            kinds = zip(values, given.args[0], signature.args, strict=True)
            return emit(builder, *(context.cast(builder, *each) for each in kinds))

        def declare(_: Any, *arguments: Any) -> Any:
            return signature.return_type(types.StarArgTuple.from_types(arguments)), generate

        return intrinsic(declare)

    return decorate


def emit_load(builder: Any, address: Any, lanes: int) -> Any:
    return builder.load(builder.bitcast(address, floats(lanes).as_pointer()), align=4)


def emit_store(builder: Any, address: Any, value: Any) -> None:
    builder.store(value, builder.bitcast(address, value.type.as_pointer()), align=4)


def emit_repeat(builder: Any, value: Any, lanes: int) -> Any:
    first = builder.insert_element(ir.VectorType(value.type, lanes)(None), value, ir.IntType(32)(0))
    return builder.shuffle_vector(first, first, ir.VectorType(ir.IntType(32), lanes)(None))


def _start(_: Any, array: Any) -> Any:
    """A pointer to the first element of a contiguous array."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return context.make_array(array)(context, builder, arguments[0]).data

    return (pointer(array), generate) if array.layout == "C" and array.dtype == types.float32 else None


start: Any = intrinsic(_start)


@instruction(pointer(pointer, index))
def at(builder: Any, base: Any, offset: Any) -> Any:
    return builder.gep(base, [offset])


def _moves(kind: Vector) -> tuple[Any, ...]:
    @instruction(kind(pointer, index))
    def load(builder: Any, base: Any, offset: Any) -> Any:
        return emit_load(builder, builder.gep(base, [offset]), kind.lanes)

    @instruction(types.void(pointer, index, kind))
    def store(builder: Any, base: Any, offset: Any, value: Any) -> None:
        emit_store(builder, builder.gep(base, [offset]), value)

    @instruction(kind(types.float32))
    def splat(builder: Any, value: Any) -> Any:
        return emit_repeat(builder, value, kind.lanes)

    return load, store, splat


load, store, splat = _moves(vector)
load_wide, store_wide, splat_wide = _moves(wide)


@instruction(types.void(pointer, index, vector))
def stream(builder: Any, base: Any, offset: Any, value: Any) -> None:
    """Store at a multiple of 32 bytes, past the cache, which saves reading the line first."""
    place = builder.bitcast(builder.gep(base, [offset]), value.type.as_pointer())
    hint = builder.module.add_metadata([ir.IntType(32)(1)])
    builder.store(value, place, align=32).set_metadata("nontemporal", hint)


@instruction(types.void(index))
def prefetch(builder: Any, place: Any) -> None:
    """Ask for this address's cache line, for the second-level cache, without waiting for it."""
    address, number = builder.inttoptr(place, ir.IntType(8).as_pointer()), ir.IntType(32)
    kind = ir.FunctionType(ir.VoidType(), [address.type, number, number, number])
    function = cgutils.get_or_insert_function(builder.module, kind, "llvm.prefetch.p0")
    builder.call(function, [address, number(0), number(2), number(1)])


def _choice(comparison: str) -> Any:
    """`choose(a, b, yes, no)`: in each lane `yes` where the comparison of a with b holds, or else `no`."""

    @instruction(vector(vector, vector, vector, vector))
    def choose(builder: Any, a: Any, b: Any, yes: Any, no: Any) -> Any:
        return builder.select(builder.fcmp_ordered(comparison, a, b), yes, no)

    return choose


if_greater, if_equal = _choice(">"), _choice("==")


def _arithmetic(kind: Vector, symbol: Any, name: str) -> None:
    @instruction(kind(kind, kind))
    def apply(builder: Any, a: Any, b: Any) -> Any:
        return getattr(builder, name)(a, b, flags=FUSE)

    def implement(a: Any, b: Any) -> Any:
        return apply(a, b)

    @overload(symbol)
    def _(a: Any, b: Any) -> Any:
        return implement if a == b == kind else None


for _kind in {vector, wide}:
    _arithmetic(_kind, operator.add, "fadd")
    _arithmetic(_kind, operator.sub, "fsub")
    _arithmetic(_kind, operator.mul, "fmul")
