"""How a failure spreads from node to node, and how collecting it stops that."""
from libc.stdint cimport int64_t

from hal.core.graph cimport epoch, hold_node, USER_SIGNAL
from hal.native.sync cimport add_seq, load_seq, replace_seq, store_seq


cdef void refresh_blocked(Line* line) noexcept nogil:
    store_seq(&line.blocked, line.failures != NULL or line.barrier != NULL)


cdef void list_failure(Node* node, Agenda* agenda) noexcept nogil:
    cdef Line* line = node.line
    node.failed = node.is_failure = node.poisons = True
    if node.work == USER_SIGNAL:
        return  # it has no queue to report to, and its user knows
    store_seq(&node.root.needs_telling, 1)
    if line.failure_count > 2 * line.failures_kept:
        prune_failures(line, agenda, True)
    if line.failures == NULL:
        line.failures = node
    else:
        line.last_failure.next_failure = node
    line.last_failure = hold_node(node)
    line.failure_count += 1
    refresh_blocked(line)


cdef void fail_as_root(Node* node, Agenda* agenda) noexcept nogil:
    node.root = node
    list_failure(node, agenda)


cdef void fail_because(Node* node, FaultKind kind, const char* why, Agenda* agenda) noexcept nogil:
    node.fault_kind, node.why = kind, why
    fail_as_root(node, agenda)


cdef void share_failure(Node* node, Node* failure) noexcept nogil:
    node.failed = True
    node.blame = hold_node(failure)
    node.root = failure.root


cdef void fail_after(Node* node, Node* failure, Agenda* agenda) noexcept nogil:
    cdef Node* last = node.line.last_failure
    if (last != NULL and last.root == failure.root and last.poisons
            and last.sequence < node.sequence and not load_seq(&last.collected_in)):
        share_failure(node, last)
    else:
        share_failure(node, failure)
        list_failure(node, agenda)


cdef inline bint reaches(const Node* failure, const Node* node) noexcept nogil:
    cdef int64_t collected = load_seq(&failure.collected_in)
    return (failure.poisons and failure.sequence < node.sequence
            and (collected == 0 or collected > node.epoch))


cdef void inherit(Node* node, Node* failure) noexcept nogil:
    if failure == NULL:
        failure = node.line.failures
        while failure != NULL and not reaches(failure, node):
            failure = failure.next_failure
    if failure != NULL and reaches(failure, node):
        share_failure(node, failure)


cdef void prune_failures(Line* line, Agenda* agenda, bint thorough) noexcept nogil:
    """Unlist the collected failures that no unsettled node can still inherit.

    Unless it is `thorough` it stops at the first that must stay, so its cost is that of its yield.
    """
    cdef Node** link = &line.failures
    cdef Node* failure
    cdef Node* kept = NULL
    cdef int64_t collected
    while link[0] != NULL:
        failure = link[0]
        collected = load_seq(&failure.collected_in)
        if collected and (line.head == NULL or collected <= line.head.epoch):
            link[0] = failure.next_failure
            failure.next_failure, agenda.pruned = agenda.pruned, failure
            line.failure_count -= 1
        elif not thorough:
            return
        else:
            kept = failure
            link = &failure.next_failure
    line.last_failure = kept
    line.failures_kept = line.failure_count
    refresh_blocked(line)


cdef void collect(Node* failure) noexcept nogil:
    """Whoever has seen a failure has seen its causes, so their queues run again too."""
    store_seq(&failure.root.was_told, 1)
    while failure != NULL and not load_seq(&failure.collected_in):
        replace_seq(&failure.collected_in, 0, add_seq(&epoch, 1) + 1)
        failure = failure.blame
