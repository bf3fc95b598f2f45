"""How the scoring loops are compiled."""

from collections.abc import Callable
from typing import Any

import numba
from llvmlite import ir
from numba.extending import intrinsic


def compiled(function: Callable[..., Any]) -> Callable[..., Any]:
    """Compile at the first call, and keep the machine code beside the source or else in the user's cache folder."""
    try:
        return numba.njit(function, cache=True, nogil=True, error_model="numpy")
    except RuntimeError:  # neither folder is writable, as in a read-only container
        return numba.njit(function, nogil=True, error_model="numpy")


def inlined(function: Callable[..., Any]) -> Callable[..., Any]:
    """Compile into each caller: for a step so short that passing its arrays would cost as much as its work."""
    return numba.njit(function, inline="always")


def _prefetch(_typing: Any, array: Any, index: Any) -> Any:
    """In compiled code, `prefetch(array, index)` starts to bring an element of a flat array into the cache."""

    def build(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        data = context.make_array(signature.args[0])(context, builder, arguments[0]).data
        address = builder.bitcast(builder.gep(data, [arguments[1]]), ir.IntType(8).as_pointer())
        options = [ir.IntType(32)(value) for value in (0, 3, 1)]  # to read, into every level, as data
        kind = ir.FunctionType(ir.VoidType(), [value.type for value in (address, *options)])
        builder.call(builder.module.declare_intrinsic("llvm.prefetch", [address.type], kind), [address, *options])
        return context.get_dummy_value()

    return numba.void(array, index), build


prefetch: Any = intrinsic(_prefetch)
