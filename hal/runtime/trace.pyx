"""Records which thread did what, and when, while a trace is open."""
from cpython.unicode cimport PyUnicode_DecodeUTF8
from libc.stdlib cimport free, malloc
from libc.string cimport memcpy, memset, strlen

from hal.native.sync cimport (
    LineGap, now, pthread_atfork, replace_seq, scatter, store_seq, this_thread, thread_number,
)
from hal.runtime.lock cimport lock, Lock, unlock


cdef extern from *:
    """
    static _Thread_local const char *name_here;
    static _Thread_local int64_t number_here;
    """
    const char* name_here
    int64_t number_here


# Followed by the bytes of its name.
cdef struct Record:
    Record* next
    int64_t thread
    int64_t start
    int64_t end
    int64_t size
    int64_t name_length


cdef struct Stripe:
    Lock lock
    Record* records
    LineGap gap

cdef Stripe stripes[64]


cdef void open_span(Span* span, const char* name) noexcept nogil:
    global name_here
    span.name = name
    span.outer = name_here
    name_here = name
    span.start = now()


cdef void close_span(Span* span, int64_t size) noexcept nogil:
    global name_here, number_here
    cdef int64_t end = now()
    cdef int64_t name_length = strlen(span.name)
    cdef Stripe* stripe = &stripes[scatter(this_thread())]
    cdef Record* record = <Record*>malloc(sizeof(Record) + name_length)
    name_here = span.outer
    if record == NULL:
        return
    if number_here == 0:
        number_here = thread_number()
    record[0] = Record(NULL, number_here, span.start, end, size, name_length)
    memcpy(record + 1, span.name, name_length)
    lock(&stripe.lock)
    if is_tracing():  # under the lock, so that nothing is added behind stop()
        record.next = stripe.records
        stripe.records = record
        record = NULL
    unlock(&stripe.lock)
    free(record)


cdef const char* current_span_name() noexcept nogil:
    return name_here


def start():
    """Begin to record, unless something already has. Return whether this call did."""
    return replace_seq(&recording, 0, 1)


def stop():
    """End the recording and return its spans as (name, thread, start, end, size)."""
    cdef Record* record
    cdef Record* following
    cdef int index
    spans = []
    store_seq(&recording, 0)
    for index in range(64):
        lock(&stripes[index].lock)
        record = stripes[index].records
        stripes[index].records = NULL
        unlock(&stripes[index].lock)
        while record != NULL:
            name = PyUnicode_DecodeUTF8(<char*>(record + 1), record.name_length, "replace")
            spans.append((name, record.thread, record.start, record.end, record.size))
            following = record.next
            free(record)
            record = following
    return spans


cdef void leave_trace_to_parent() noexcept nogil:
    global number_here
    number_here = 0
    store_seq(&recording, 0)
    memset(stripes, 0, sizeof(stripes))


pthread_atfork(NULL, NULL, leave_trace_to_parent)
