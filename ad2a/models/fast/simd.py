"""Vectors of eight floats for numba, whose own vectoriser gives up on loops over eight channels.

LLVM turns them into whatever the processor has. Nothing here checks bounds. numba's cache watches only the
file that a kernel is in: after an edit here, delete `__pycache__`.
"""

import operator
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

from llvmlite import ir
from numba import njit, types
from numba.core import cgutils
from numba.extending import intrinsic, models, overload, register_model

LANES = 8
_VECTOR = ir.VectorType(ir.FloatType(), LANES)
_FUSE = ("contract",)  # a product and a sum may become one instruction; nothing is reordered

# A kernel is called from Python, and kept on disk once compiled; a helper is called only from kernels.
# None allocates, so none counts references.
_compiled: Any = partial(njit, error_model="numpy", no_cfunc_wrapper=True, _nrt=False)
kernel = _compiled(cache=True, nogil=True)
helper = _compiled(no_cpython_wrapper=True)
Pointer = Any  # to float32; it has no type outside numba


class Vector(types.Type):
    pass


@register_model(Vector)
class _VectorModel(models.PrimitiveModel):
    def __init__(self, manager: Any, kind: Vector) -> None:
        super().__init__(manager, kind, _VECTOR)


vector = Vector("Vector")
pointer = types.CPointer(types.float32)
index = types.intp


def _instruction(signature: Any) -> Callable[[Callable[..., Any]], Any]:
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


def _load(builder: Any, address: Any) -> Any:
    return builder.load(builder.bitcast(address, _VECTOR.as_pointer()), align=4)


def _store(builder: Any, address: Any, value: Any) -> None:
    builder.store(value, builder.bitcast(address, _VECTOR.as_pointer()), align=4)


def _repeat(builder: Any, value: Any) -> Any:
    first = builder.insert_element(_VECTOR(None), value, ir.IntType(32)(0))
    return builder.shuffle_vector(first, first, ir.VectorType(ir.IntType(32), LANES)(None))


def _start(_: Any, array: Any) -> Any:
    """A pointer to the first element of a contiguous array."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return context.make_array(array)(context, builder, arguments[0]).data

    return (pointer(array), generate) if array.layout == "C" and array.dtype == types.float32 else None


start: Any = intrinsic(_start)


@_instruction(pointer(pointer, index))
def at(builder: Any, base: Any, offset: Any) -> Any:
    return builder.gep(base, [offset])


@_instruction(vector(pointer, index))
def load(builder: Any, base: Any, offset: Any) -> Any:
    return _load(builder, builder.gep(base, [offset]))


@_instruction(types.void(pointer, index, vector))
def store(builder: Any, base: Any, offset: Any, value: Any) -> None:
    _store(builder, builder.gep(base, [offset]), value)


@_instruction(types.void(pointer, index, vector))
def stream(builder: Any, base: Any, offset: Any, value: Any) -> None:
    """Store at a multiple of 32 bytes, past the cache, which saves reading the line first."""
    place = builder.bitcast(builder.gep(base, [offset]), _VECTOR.as_pointer())
    hint = builder.module.add_metadata([ir.IntType(32)(1)])
    builder.store(value, place, align=32).set_metadata("nontemporal", hint)


@_instruction(types.void(index))
def prefetch(builder: Any, place: Any) -> None:
    """Ask for this address's cache line, for the second-level cache, without waiting for it."""
    address, number = builder.inttoptr(place, ir.IntType(8).as_pointer()), ir.IntType(32)
    kind = ir.FunctionType(ir.VoidType(), [address.type, number, number, number])
    function = cgutils.get_or_insert_function(builder.module, kind, "llvm.prefetch.p0")
    builder.call(function, [address, number(0), number(2), number(1)])


@_instruction(vector(types.float32))
def splat(builder: Any, value: Any) -> Any:
    return _repeat(builder, value)


def _choice(comparison: str) -> Any:
    """`choose(a, b, yes, no)`: in each lane `yes` where the comparison of a with b holds, or else `no`."""

    @_instruction(vector(vector, vector, vector, vector))
    def choose(builder: Any, a: Any, b: Any, yes: Any, no: Any) -> Any:
        return builder.select(builder.fcmp_ordered(comparison, a, b), yes, no)

    return choose


if_greater, if_equal = _choice(">"), _choice("==")


def _arithmetic(symbol: Any, name: str) -> None:
    @_instruction(vector(vector, vector))
    def apply(builder: Any, a: Any, b: Any) -> Any:
        return getattr(builder, name)(a, b, flags=_FUSE)

    def implement(a: Any, b: Any) -> Any:
        return apply(a, b)

    @overload(symbol)
    def _(a: Any, b: Any) -> Any:
        return implement if a == b == vector else None


_arithmetic(operator.add, "fadd")
_arithmetic(operator.sub, "fsub")
_arithmetic(operator.mul, "fmul")


def block_product(terms: Sequence[tuple[int, int, int]], add: bool = False) -> Any:
    """A block of a matrix product, with one vector for each row of the result, summed in registers.

    `product(a, a_row, a_step, b, b_tap, c, width, depth)` sets (or with `add`, increases) the vector at
    c[out·width] to the sum, over k < depth and each (row, tap, out) of `terms`, of the number
    a[row·a_row + k·a_step] times the vector at b[tap·b_tap + k·width].
    """

    @_instruction(types.void(pointer, index, index, pointer, index, pointer, index, index))
    def product(
        builder: Any, a: Any, a_row: Any, a_step: Any, b: Any, b_tap: Any, c: Any, width: Any, depth: Any
    ) -> None:
        def offset(base: Any, stride: Any, times: Any) -> Any:
            return builder.gep(
                base, [builder.mul(stride, stride.type(times) if type(times) is int else times)]
            )

        places = {out: offset(c, width, out) for _, _, out in terms}
        totals = {out: cgutils.alloca_once_value(builder, _VECTOR(None)) for out in places}
        with cgutils.for_range(builder, depth) as loop:
            a, b = offset(a, a_step, loop.index), offset(b, width, loop.index)
            for row, tap, out in sorted(terms):  # LLVM merges repeated loads; in this order, none spills
                left = _repeat(builder, builder.load(offset(a, a_row, row)))
                term = builder.fmul(left, _load(builder, offset(b, b_tap, tap)), flags=_FUSE)
                builder.store(builder.fadd(builder.load(totals[out]), term, flags=_FUSE), totals[out])
        for out, place in places.items():
            total = builder.load(totals[out])
            _store(builder, place, builder.fadd(total, _load(builder, place)) if add else total)

    return product
