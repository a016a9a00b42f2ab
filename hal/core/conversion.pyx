"""The casts and byte swaps that apply makes on the way into and out of a loop."""
cimport numpy as cnp

from hal.runtime.casts cimport COMPLEX_FLOAT, FLOAT, HALF, INT8, INT64, NOT_A_NUMBER, TRUTH, UINT8
from hal.native.sync cimport lowest_bit


cdef extern from "numpy/arrayobject.h":
    enum:
        NPY_HALF
    bint can_cast "PyArray_CanCastTypeTo"(cnp.dtype, cnp.dtype, cnp.NPY_CASTING)

cnp.import_array()


cdef Number number_of(cnp.dtype dtype) noexcept:
    cdef int code = dtype.type_num
    if cnp.PyTypeNum_ISINTEGER(code):
        return <Number>((INT8 if cnp.PyTypeNum_ISSIGNED(code) else UINT8)
                        + lowest_bit(dtype.itemsize))
    if cnp.NPY_FLOAT <= code <= cnp.NPY_LONGDOUBLE:
        return <Number>(FLOAT + code - cnp.NPY_FLOAT)
    if cnp.NPY_CFLOAT <= code <= cnp.NPY_CLONGDOUBLE:
        return <Number>(COMPLEX_FLOAT + code - cnp.NPY_CFLOAT)
    return HALF if code == NPY_HALF else TRUTH if code == cnp.NPY_BOOL else NOT_A_NUMBER


cdef bint find_conversion(Conversion* conversion, cnp.dtype dtype, cnp.dtype loop_dtype,
                          bint is_output, str function_name) except -1:
    cdef cnp.dtype native = dtype
    if not cnp.PyArray_ISNBO(dtype.byteorder) and dtype.kind in b"iufcmMU":
        native = cnp.PyArray_DescrNewByteorder(dtype, b"=")
        conversion.swap = 4 if dtype.kind == b"U" else dtype.itemsize >> (dtype.kind == b"c")
    if cnp.PyArray_EquivTypes(native, loop_dtype):
        return conversion.swap != 0
    source, result = (loop_dtype, native) if is_output else (native, loop_dtype)
    # Logical ufuncs take anything as a truth value.
    if (not can_cast(source, result, cnp.NPY_SAME_KIND_CASTING)
            and (is_output or loop_dtype.type_num != cnp.NPY_BOOL)):
        raise TypeError(f"cannot cast the {'output' if is_output else 'input'} of {function_name} "
                        f"from {source} to {result} under the rule 'same_kind'")
    conversion.cast, conversion.loop_type = number_of(native), number_of(loop_dtype)
    if loop_dtype.type_num == cnp.NPY_TIMEDELTA and not is_output:
        conversion.loop_type = INT64
    if conversion.cast == NOT_A_NUMBER or conversion.loop_type == NOT_A_NUMBER:
        raise TypeError(f"{function_name} would need a cast from {source} to {result}, and apply "
                        "casts only NumPy's own numbers; convert with astype first")
    return True
