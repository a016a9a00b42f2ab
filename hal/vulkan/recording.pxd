from hal.core.program cimport Program
from hal.core.run cimport Pass
from hal.vulkan.engine cimport Engine


# Points `current.lowered` at the script for its bindings, and returns the owner of that.
cdef object find_recording(Engine engine, Program program, Pass* current)
