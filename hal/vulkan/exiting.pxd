from hal.vulkan.api cimport VkResult


# Call it after each step in which a driver may have registered exit handlers: the last runs first.
cdef void precede_exit_handlers() noexcept nogil
# Bracket any use of a driver or of its mappings without the GIL, which keeps other use away from
# the exit. Once that has begun, entry fails as for a lost device. Even so, it is owed a leave.
cdef VkResult enter_driver() noexcept nogil
cdef void leave_driver() noexcept nogil
cdef bint is_exit_waiting() noexcept nogil  # for those inside to leave
