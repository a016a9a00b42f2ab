"""float16 in wider floats, as LLVM IR.

LLVM's own type would call a run-time library wherever the CPU has no instruction for it, and LLVM
aborts the process if that library is missing.
"""

import math
from typing import Any

from llvmlite import ir as llvm
from numba.core import cgutils

STORED = llvm.IntType(16)
_LEAST_NORMAL, _GREATEST, _FRACTION_BITS = 2.0**-14, 65504, 10


def intrinsic(builder: Any, name: str, *values: Any) -> Any:
    """Call an LLVM intrinsic whose operands and result have one type."""
    kind = values[0].type
    signature, name = (
        llvm.FunctionType(kind, [kind] * len(values)),
        f"llvm.{name}.{kind.intrinsic_name}",
    )
    return builder.call(cgutils.get_or_insert_function(builder.module, signature, name), values)


def round_to_half(builder: Any, value: Any) -> Any:
    """Return the float16 that is nearest to a float or a double, in the same type."""
    number = value.type
    bits = llvm.IntType(32 if isinstance(number, llvm.FloatType) else 64)
    exponent = builder.and_(builder.bitcast(value, bits), builder.bitcast(number(math.inf), bits))
    power = builder.bitcast(exponent, number)  # the greatest power of 2 that is not above it
    power = intrinsic(builder, "maxnum", power, number(_LEAST_NORMAL))
    power = intrinsic(builder, "minnum", power, number(2.0**15))
    spacing = builder.fmul(power, number(2.0**-_FRACTION_BITS))
    nearest = builder.fmul(intrinsic(builder, "rint", builder.fdiv(value, spacing)), spacing)
    overflows = builder.fcmp_ordered(">", intrinsic(builder, "fabs", nearest), number(_GREATEST))
    return builder.select(overflows, builder.fmul(nearest, number(math.inf)), nearest)


def encode_half(builder: Any, value: Any) -> Any:
    """Return the 16 bits of a float that has been rounded to float16."""
    bits, number, size = llvm.IntType(32), value.type, intrinsic(builder, "fabs", value)
    # The fraction loses 13 bits, and the bias of the exponent falls from 127 to 15.
    code = builder.sub(builder.lshr(builder.bitcast(size, bits), bits(13)), bits(112 << 10))
    for relation, limit, special in (
        ("<", _LEAST_NORMAL, builder.fptosi(builder.fmul(size, number(2.0**24)), bits)),
        (">", _GREATEST, bits(0x7C00)),
    ):
        code = builder.select(builder.fcmp_ordered(relation, size, number(limit)), special, code)
    code = builder.select(builder.fcmp_unordered("!=", size, size), bits(0x7E00), code)
    sign = builder.and_(builder.lshr(builder.bitcast(value, bits), bits(16)), bits(0x8000))
    return builder.trunc(builder.or_(code, sign), STORED)
