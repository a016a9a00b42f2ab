"""Turns an exception in compiled code into a status and a message, without the interpreter.

numba raises by pointing at a constant pickle. Each gets its message appended here at compile time,
where unpickling does not look, and the code that fails copies it from there.
"""

import os
import pickle
import re
from collections.abc import Sequence
from typing import Any

from llvmlite import ir as llvm
from numba.core import callconv, cgutils

from hal.kernels import abi

I8, I32 = llvm.IntType(8), llvm.IntType(32)
MESSAGE_SIZE = llvm.IntType(64)(abi.MESSAGE_SIZE)
_PICKLE = re.compile(
    r'^(@\.const\.pickledata(?![^=]*sha1)[^[\n]*)\[\d+ x i8\] c"([^"]*)"', re.MULTILINE
)
_ESCAPE = re.compile(rb"\\(\\|[0-9A-F]{2})")
_BAD_INDEX, _OTHER = b"I", b"E"
_ROOM_FOR_ITEM = 70


def _describe(raised: Any) -> bytes:
    match raised:
        case (type() as kind, arguments, place) if issubclass(kind, BaseException):
            known = [str(each) for each in arguments or () if not isinstance(each, llvm.Value)]
            text = kind.__name__ + (f": {', '.join(known)}" if known else "")
            if place:
                text += f" ({os.path.basename(place[1])}, line {place[2]})"
            content = text.encode(errors="replace")[: abi.MESSAGE_SIZE - _ROOM_FOR_ITEM]
            flag = _BAD_INDEX if issubclass(kind, IndexError) else _OTHER
            return flag + content.decode(errors="ignore").encode()
    return _OTHER + b"an exception"


def append_messages(assembly: str) -> str:
    """Return LLVM assembly in which a flag and a message follow each pickle."""

    def unescape(match: re.Match[bytes]) -> bytes:
        return b"\\" if match[1] == b"\\" else bytes([int(match[1], 16)])

    def extend(match: re.Match[str]) -> str:
        data = _ESCAPE.sub(unescape, match[2].encode())
        data += _describe(pickle.loads(data)) + b"\0"
        return f'{match[1]}[{len(data)} x i8] c"' + "".join(f"\\{byte:02X}" for byte in data) + '"'

    return _PICKLE.sub(extend, assembly)


def emit_failure(
    context: Any, builder: Any, message: Any, status: Any, item: Sequence[Any]
) -> None:
    """Emit the return for a call that ended with `status`, at the indices `item` if any."""
    with builder.if_then(builder.not_(status.is_user_exc)):
        builder.ret(I32(1))
    exception = builder.load(status.excinfoptr)
    data = builder.extract_value(exception, callconv.PICKLE_BUF_IDX)
    flag = builder.gep(data, [builder.extract_value(exception, callconv.PICKLE_BUFSZ_IDX)])
    where = f" at item {', '.join(['%lld'] * len(item))}" if item else ""
    text = builder.gep(flag, [I32(1)])
    cgutils.snprintf(builder, message, MESSAGE_SIZE, f"%s{where}", text, *item)
    allocated = builder.extract_value(exception, callconv.ALLOC_FLAG_IDX)
    if context.enable_nrt:
        with builder.if_then(builder.icmp_signed(">", allocated, I32(0))):
            context.nrt.free(builder, builder.extract_value(exception, callconv.HASH_BUF_IDX))
            context.nrt.free(builder, builder.bitcast(status.excinfoptr, I8.as_pointer()))
    is_index = builder.icmp_unsigned("==", builder.load(flag), I8(_BAD_INDEX[0]))
    builder.ret(builder.select(is_index, I32(abi.BAD_INDEX), I32(1)))
