"""What kernels need beyond plain Numba: explicit vectors, raw calls and optimiser barriers.

Numba vectorises for the controller's CPU. Explicit vectors carry over to any target.
"""

from collections.abc import Callable
from typing import Any

import numba
from llvmlite import ir
from numba.core import cgutils, types
from numba.extending import intrinsic, models, register_model

INT32, INT64 = ir.IntType(32), ir.IntType(64)
LINE_BYTES = 64

inline = numba.njit(inline="always", error_model="numpy")


class Vector(types.Type):  # type: ignore[misc]
    def __init__(self, element: Any, lanes: int) -> None:
        self.element, self.lanes = element, lanes
        super().__init__(f"Vector({element} x {lanes})")


class _VectorModel(models.PrimitiveModel):  # type: ignore[misc]
    def __init__(self, manager: Any, vector: Vector) -> None:
        element = manager.lookup(vector.element).get_value_type()
        super().__init__(manager, vector, ir.VectorType(element, vector.lanes))


register_model(Vector)(_VectorModel)


def _define(result: Callable[..., Any], emit: Callable[..., Any], count: int) -> Any:
    """An intrinsic of `count` arguments: `result` maps their types, and `emit` writes the IR."""

    def typed(*kinds: Any) -> Any:
        kinds = tuple(types.unliteral(kind) for kind in kinds)

        def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
            value = emit(builder, *values)
            return context.get_dummy_value() if signature.return_type == types.none else value

        return result(*kinds)(*kinds), generate

    # Numba reads the number of arguments from the function's signature.
    return intrinsic(
        (
            lambda context: typed(),
            lambda context, a: typed(a),
            lambda context, a, b: typed(a, b),
            lambda context, a, b, c: typed(a, b, c),
        )[count]
    )


def _first(*kinds: Any) -> Any:
    return kinds[0]


def _integer(*kinds: Any) -> Any:
    return types.int64


def _nothing(*kinds: Any) -> Any:
    return types.none


def _is_float(vector: Any) -> bool:
    return not isinstance(vector.type.element, ir.IntType)


def _llvm(builder: Any, name: str, result: Any, *values: Any) -> Any:
    vector = values[-1].type
    suffix = f"v{vector.count}{vector.element.intrinsic_name}"
    kind = ir.FunctionType(result, [value.type for value in values])
    return builder.call(
        cgutils.get_or_insert_function(builder.module, kind, f"{name}.{suffix}"), values
    )


def loader(lanes: int) -> Any:
    """`load(data, index)`: a vector from memory that is aligned to a cache line."""

    def emit(builder: Any, data: Any, index: Any) -> Any:
        kind = ir.VectorType(data.type.pointee, lanes)
        place = builder.bitcast(builder.gep(data, [index]), kind.as_pointer())
        return builder.load(place, align=LINE_BYTES)

    return _define(lambda data, index: Vector(data.dtype, lanes), emit, 2)


def splatter(lanes: int) -> Any:
    """`splat(value)`: a vector with the value in every lane."""

    def emit(builder: Any, value: Any) -> Any:
        blank = ir.Constant(ir.VectorType(value.type, lanes), ir.Undefined)
        zeros = ir.Constant(ir.VectorType(INT32, lanes), None)
        return builder.shuffle_vector(builder.insert_element(blank, value, INT32(0)), blank, zeros)

    return _define(lambda value: Vector(value, lanes), emit, 1)


def _store(builder: Any, data: Any, index: Any, vector: Any) -> Any:
    place = builder.bitcast(builder.gep(data, [index]), vector.type.as_pointer())
    return builder.store(vector, place, align=LINE_BYTES)


def _stream(builder: Any, data: Any, index: Any, vector: Any) -> None:
    mark = builder.module.add_metadata([INT32(1)])
    _store(builder, data, index, vector).set_metadata("nontemporal", mark)


def _total(builder: Any, vector: Any) -> Any:
    element = vector.type.element
    if not _is_float(vector):
        return _llvm(builder, "llvm.vector.reduce.add", element, vector)
    total = _llvm(builder, "llvm.vector.reduce.fadd", element, element(0), vector)
    total.fastmath.add("reassoc")  # Our sums are of small whole numbers, so any order is exact.
    return total


def _call(builder: Any, function: Any, arguments: Any) -> Any:
    values = cgutils.unpack_tuple(builder, arguments)
    kind = ir.FunctionType(INT64, [INT64] * len(values))
    return builder.call(builder.inttoptr(function, kind.as_pointer()), values)


def _barrier(builder: Any) -> None:
    builder.asm(ir.FunctionType(ir.VoidType(), []), "", "~{memory}", [], side_effect=True)


def _opaque(builder: Any, value: Any) -> Any:
    return builder.asm(ir.FunctionType(INT64, [INT64]), "", "=r,0", [value], side_effect=True)


store = _define(_nothing, _store, 3)
stream = _define(_nothing, _stream, 3)  # A store that bypasses the caches.
add = _define(_first, lambda b, x, y: b.fadd(x, y) if _is_float(x) else b.add(x, y), 2)
mul = _define(_first, lambda b, x, y: b.fmul(x, y), 2)
fma = _define(_first, lambda b, x, y, z: _llvm(b, "llvm.fma", x.type, x, y, z), 3)
total = _define(lambda vector: vector.element, _total, 1)

offset = _define(_first, lambda b, data, index: b.gep(data, [index]), 2)
address = _define(_integer, lambda b, data, index: b.ptrtoint(b.gep(data, [index]), INT64), 2)
follow = _define(_integer, lambda b, at: b.load(b.inttoptr(at, INT64.as_pointer())), 1)
call = _define(_integer, _call, 2)  # call(address, (arguments...)), all of them 64-bit integers.

observe = _define(_integer, lambda b, data, i: b.load_atomic(b.gep(data, [i]), "acquire", 8), 2)
publish = _define(
    _nothing, lambda b, data, i, x: b.store_atomic(x, b.gep(data, [i]), "release", 8), 3
)
barrier = _define(_nothing, _barrier, 0)  # Memory may have changed: repeat the work.
opaque = _define(_integer, _opaque, 1)  # The same value, which the optimiser cannot see through.
