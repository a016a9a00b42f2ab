"""The Python side of one submission."""


cdef class Payload:
    """What a submission keeps alive."""

    cdef Footprint footprint(self):
        return self.known_footprint

    cdef str describe(self):
        return "mapping"


cdef bytes to_c_text(str text):
    return text.replace("\0", "\ufffd").encode(errors="replace")
