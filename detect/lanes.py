"""SIMD vectors of 16 numbers for Numba kernels, where its compiler does not vectorise by itself.

They are LLVM's generic vectors, so they work on any CPU. Nothing checks bounds.
"""

from collections.abc import Callable
from typing import Any

from llvmlite import ir
from numba import extending, types
from numba.core.cgutils import get_or_insert_function
from numba.extending import models, register_model

LANES = 16

intrinsic: Any = extending.intrinsic  # Callers leave out the first argument, unknown to mypy.

Typed = tuple[Any, Callable[..., Any]] | None
"""An intrinsic's signature and code generator, or None for arguments that it does not take."""


class Vector(types.Type):
    def __init__(self, dtype: types.Type) -> None:
        self.dtype = dtype
        super().__init__(f"Vector({dtype})")


@register_model(Vector)
class _Model(models.PrimitiveModel):
    def __init__(self, manager: Any, vector: Vector) -> None:
        element = manager.lookup(vector.dtype).get_value_type()
        super().__init__(manager, vector, ir.VectorType(element, LANES))


BYTES, INTEGERS, FLOATS = Vector(types.uint8), Vector(types.int32), Vector(types.float32)


def _pointer(context: Any, builder: Any, array: types.Array, arguments: list[Any]) -> Any:
    data = context.make_array(array)(context, builder, arguments[0]).data
    first = builder.gep(data, [builder.mul(arguments[1], arguments[1].type(LANES))])
    return builder.bitcast(first, context.get_value_type(Vector(array.dtype)).as_pointer())


def _call(builder: Any, name: str, result: Any, *arguments: Any, **options: Any) -> Any:
    signature = ir.FunctionType(result, [argument.type for argument in arguments])
    function = get_or_insert_function(builder.module, signature, f"llvm.{name}")
    return builder.call(function, arguments, **options)


@intrinsic
def load(_: Any, array: Any, block: Any) -> Typed:
    """Values 16 × block onwards of a contiguous array, whatever its shape."""

    def generate(context: Any, builder: Any, _: Any, arguments: list[Any]) -> Any:
        return builder.load(_pointer(context, builder, array, arguments), align=1)

    return (Vector(array.dtype)(array, types.intp), generate) if array.layout == "C" else None


@intrinsic
def store(_: Any, array: Any, block: Any, vector: Any) -> Typed:
    """Write where `load` reads."""

    def generate(context: Any, builder: Any, _: Any, arguments: list[Any]) -> None:
        builder.store(arguments[2], _pointer(context, builder, array, arguments), align=1)

    signature = types.none(array, types.intp, Vector(array.dtype))
    return (signature, generate) if array.layout == "C" else None


@intrinsic
def splat(_: Any, number: Any) -> Typed:
    """The number in every lane."""

    def generate(context: Any, builder: Any, signature: Any, arguments: list[Any]) -> Any:
        empty, index = context.get_value_type(signature.return_type)(None), ir.IntType(32)
        first = builder.insert_element(empty, arguments[0], index(0))
        return builder.shuffle_vector(first, empty, ir.VectorType(index, LANES)(None))

    return Vector(number)(number), generate


@intrinsic
def floats(_: Any, vector: Any) -> Typed:
    """Bytes as float32."""
    result = ir.VectorType(ir.FloatType(), LANES)
    return FLOATS(BYTES), lambda _, builder, __, arguments: builder.uitofp(arguments[0], result)


@intrinsic
def masked_max(_: Any, old: Any, new: Any, mask: Any) -> Typed:
    """max(old, new & mask), of bytes."""

    def generate(_: Any, builder: Any, __: Any, arguments: list[Any]) -> Any:
        old, new = arguments[0], builder.and_(*arguments[1:])
        return builder.select(builder.icmp_unsigned(">", old, new), old, new)

    return BYTES(BYTES, BYTES, BYTES), generate


@intrinsic
def differ(_: Any, left: Any, right: Any) -> Typed:
    """Whether two vectors of bytes differ in any lane."""

    def generate(_: Any, builder: Any, __: Any, arguments: list[Any]) -> Any:
        lanes = builder.bitcast(builder.icmp_unsigned("!=", *arguments), ir.IntType(LANES))
        return builder.icmp_unsigned("!=", lanes, lanes.type(0))

    return types.boolean(BYTES, BYTES), generate


@intrinsic
def add_product(_: Any, start: Any, left: Any, right: Any) -> Typed:
    """start + left × right, of floats."""

    def generate(_: Any, builder: Any, __: Any, arguments: list[Any]) -> Any:
        start, left, right = arguments
        return _call(builder, f"fmuladd.v{LANES}f32", start.type, left, right, start)

    return FLOATS(FLOATS, FLOATS, FLOATS), generate


@intrinsic
def total(_: Any, vector: Any) -> Typed:
    """The sum of the lanes."""

    def generate(_: Any, builder: Any, __: Any, arguments: list[Any]) -> Any:
        name, zero = f"vector.reduce.fadd.v{LANES}f32", ir.FloatType()(0)
        return _call(builder, name, zero.type, zero, arguments[0], fastmath=("reassoc",))

    return types.float32(FLOATS), generate


@intrinsic
def plus(_: Any, left: Any, right: Any) -> Typed:
    return INTEGERS(INTEGERS, INTEGERS), lambda _, builder, __, arguments: builder.add(*arguments)


@intrinsic
def minus(_: Any, left: Any, right: Any) -> Typed:
    return INTEGERS(INTEGERS, INTEGERS), lambda _, builder, __, arguments: builder.sub(*arguments)


@intrinsic
def above(_: Any, left: Any, right: Any) -> Typed:
    """A number whose bit i says whether left > right in lane i, of integers."""

    def generate(_: Any, builder: Any, __: Any, arguments: list[Any]) -> Any:
        lanes = builder.bitcast(builder.icmp_signed(">", *arguments), ir.IntType(LANES))
        return builder.zext(lanes, ir.IntType(64))

    return types.int64(INTEGERS, INTEGERS), generate


@intrinsic
def add_pair_products(_: Any, start: Any, left: Any, right: Any) -> Typed:
    """start + left · right in each lane, where a lane of left and of right holds two int16."""

    def generate(_: Any, builder: Any, __: Any, arguments: list[Any]) -> Any:
        start, *factors = arguments
        halves, wide = (ir.VectorType(ir.IntType(bits), 2 * LANES) for bits in (16, 32))
        products = builder.mul(*(builder.sext(builder.bitcast(f, halves), wide) for f in factors))
        even, odd = (
            builder.shuffle_vector(products, products, start.type(list(range(n, 2 * LANES, 2))))
            for n in (0, 1)
        )
        return builder.add(start, builder.add(even, odd))

    return INTEGERS(INTEGERS, INTEGERS, INTEGERS), generate
