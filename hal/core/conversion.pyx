"""The casts and byte swaps that apply makes on the way into and out of a loop."""
cimport numpy as cnp
from cpython.object cimport PyObject
from cpython.pycapsule cimport PyCapsule_GetPointer


cdef extern from "numpy/arrayobject.h":
    enum:
        NPY_NTYPES_ABI_COMPATIBLE
    ctypedef struct ArrFuncs "PyArray_ArrFuncs":
        void* cast[1]
        void* copyswapn
        PyObject* castdict
    ArrFuncs* functions_of "PyDataType_GetArrFuncs"(cnp.dtype)
    bint can_cast "PyArray_CanCastTypeTo"(cnp.dtype, cnp.dtype, cnp.NPY_CASTING)

cnp.import_array()


cdef inline bint is_number(cnp.dtype dtype) noexcept:
    return cnp.PyTypeNum_ISNUMBER(dtype.type_num)


cdef Cast find_cast(cnp.dtype source, cnp.dtype result) except? NULL:
    cdef ArrFuncs* functions = functions_of(source)
    if not is_number(source) or not (is_number(result) or result.type_num == cnp.NPY_TIMEDELTA):
        return NULL
    if result.type_num < NPY_NTYPES_ABI_COMPATIBLE:
        return <Cast>functions.cast[result.type_num]
    if functions.castdict == NULL:
        return NULL
    capsule = (<dict>functions.castdict).get(result.type_num)
    return NULL if capsule is None else <Cast>PyCapsule_GetPointer(capsule, NULL)


cdef bint find_conversion(Conversion* conversion, cnp.dtype dtype, cnp.dtype loop_dtype,
                          bint is_output, str function_name) except -1:
    cdef cnp.dtype native = dtype
    conversion[0] = Conversion(NULL, NULL)
    if not cnp.PyArray_ISNBO(dtype.byteorder) and not cnp.PyTypeNum_ISEXTENDED(dtype.type_num):
        native = cnp.PyArray_DescrNewByteorder(dtype, b"=")
        conversion.swap = <CopySwap>functions_of(dtype).copyswapn
    if cnp.PyArray_EquivTypes(native, loop_dtype):
        return conversion.swap != NULL
    source, result = (loop_dtype, native) if is_output else (native, loop_dtype)
    # Logical ufuncs take anything as a truth value.
    if (not can_cast(source, result, cnp.NPY_SAME_KIND_CASTING)
            and (is_output or loop_dtype.type_num != cnp.NPY_BOOL)):
        raise TypeError(f"cannot cast the {'output' if is_output else 'input'} of {function_name} "
                        f"from {source} to {result} under the rule 'same_kind'")
    conversion.cast = find_cast(source, result)
    if conversion.cast == NULL:
        raise TypeError(f"{function_name} would need a cast from {source} to {result}, and apply "
                        "casts only NumPy's own numbers; convert with astype first")
    return True
