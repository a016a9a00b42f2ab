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

I8, I32, I64 = llvm.IntType(8), llvm.IntType(32), llvm.IntType(64)
MESSAGE_SIZE = I64(abi.MESSAGE_SIZE)
# Errors of conversions, which have statuses of their own. The loop over the items notes one and
# goes on, since a loop that can be left early is not vectorized.
NOT_AN_INTEGER = ValueError, "cannot convert NaN, infinity or a float past 2**63 to an integer"
OUT_OF_BOUNDS = {
    name: (OverflowError, f"Python integer out of bounds for {name}")
    for name in (f"{sign}int{bits}" for sign in ("", "u") for bits in (8, 16, 32, 64))
}
_NOTED: list[tuple[type, str]] = [NOT_AN_INTEGER, *OUT_OF_BOUNDS.values()]
_FIRST_NOTED = -100  # the status of the first; numba's own are -3 and up
_NOTE_BITS = 4  # a note is the last index of the item, and below it a position in _NOTED plus 1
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


def _where(item: Sequence[Any]) -> str:
    return f" at item {', '.join(['%lld'] * len(item))}" if item else ""


def noted_status(error: tuple[type, str]) -> Any:
    """Return the status that stands for an error of a conversion."""
    return I32(_FIRST_NOTED + _NOTED.index(error))


def emit_note(builder: Any, status: Any, index: Any) -> Any:
    """Return the note for an item that ended with `status`: 0 unless a conversion failed."""
    position = builder.sub(status.code, I32(_FIRST_NOTED))
    is_noted = builder.icmp_unsigned("<", position, I32(len(_NOTED)))
    number = builder.zext(builder.add(position, I32(1)), I64)
    return builder.select(
        is_noted, builder.or_(builder.shl(index, I64(_NOTE_BITS)), number), I64(0)
    )


def emit_noted_failure(builder: Any, message: Any, note: Any, outer: Sequence[Any] | None) -> None:
    """Emit the return for a note that is not 0. `outer` are the other indices, in a kernel."""
    texts = [f"{kind.__name__}: {text}".encode() for kind, text in _NOTED]
    pitch = max(map(len, texts)) + 1
    content = cgutils.make_bytearray(b"".join(each.ljust(pitch, b"\0") for each in [b"", *texts]))
    table = builder.bitcast(cgutils.global_constant(builder, "noted", content), I8.as_pointer())
    number = builder.and_(note, I64(2**_NOTE_BITS - 1))
    text = builder.gep(table, [builder.mul(number, I64(pitch))])
    item = [] if outer is None else [*outer, builder.lshr(note, I64(_NOTE_BITS))]
    cgutils.snprintf(builder, message, MESSAGE_SIZE, "%s" + _where(item), text, *item)
    builder.ret(I32(1))


def emit_failure(
    context: Any, builder: Any, message: Any, status: Any, item: Sequence[Any]
) -> None:
    """Emit the return for a call that ended with `status`, at the indices `item` if any."""
    with builder.if_then(builder.not_(status.is_user_exc)):
        builder.ret(I32(1))
    exception = builder.load(status.excinfoptr)
    data = builder.extract_value(exception, callconv.PICKLE_BUF_IDX)
    flag = builder.gep(data, [builder.extract_value(exception, callconv.PICKLE_BUFSZ_IDX)])
    text = builder.gep(flag, [I32(1)])
    cgutils.snprintf(builder, message, MESSAGE_SIZE, "%s" + _where(item), text, *item)
    allocated = builder.extract_value(exception, callconv.ALLOC_FLAG_IDX)
    if context.enable_nrt:
        with builder.if_then(builder.icmp_signed(">", allocated, I32(0))):
            context.nrt.free(builder, builder.extract_value(exception, callconv.HASH_BUF_IDX))
            context.nrt.free(builder, builder.bitcast(status.excinfoptr, I8.as_pointer()))
    is_index = builder.icmp_unsigned("==", builder.load(flag), I8(_BAD_INDEX[0]))
    builder.ret(builder.select(is_index, I32(abi.BAD_INDEX), I32(1)))
