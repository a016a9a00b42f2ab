"""The tuning values that can change while the process runs."""
from hal.native.sync cimport store_relaxed, swap_seq

store_relaxed(&share_setting, 128 << 10)


def set_share_cost(int64_t cost):
    """Set the least work for each thread and return the old value. Tests lower it."""
    return swap_seq(&share_setting, max(cost, 1))
