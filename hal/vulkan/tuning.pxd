# The Vulkan back end's tuning constants, each with its trade-off. Sizes are in bytes.

cdef enum:
    # A chunk adds a quarter to its size class, within these bounds. Larger ones make fewer
    # allocations, of which a device may allow only 4,096, and strand more memory.
    SMALLEST_CHUNK = 256 << 10
    LARGEST_SHARED_CHUNK = 128 << 20
    # Freed memory that is kept, since the driver takes milliseconds to allocate.
    MOST_IDLE_BYTES = 1 << 30
    IDLE_SECONDS = 3
    # What may be kept however little has been in use: enough for a chunk of each small class.
    IDLE_ALLOWANCE = 16 << 20
    # Small buffers are zeroed this many bytes ahead, because each submission costs a round trip.
    ZEROED_AHEAD = 256 << 10
    MOST_STOCKED = ZEROED_AHEAD // 4
    # Host data up to this is written into a recording. More goes through staging on each run.
    MOST_EMBEDDED = 64 << 10
    # The same for work that runs once: the pool copies to staging faster than one thread embeds.
    MOST_EMBEDDED_ONCE = 1 << 10
    # The most that one submission stages. Larger spends less on submitting; smaller lets the host
    # and the device overlap sooner.
    SMALLEST_PIECE = 512 << 10
    LARGEST_PIECE = 8 << 20
    # What a command counts as towards that, for the descriptors and constants that it holds.
    COMMAND_LOAD = 1 << 10
    # Submissions of one run in flight. Three keep both sides busy; the fourth absorbs jitter.
    FRAME_COUNT = 4
    # From here on, a copy engine's speed makes up for the microseconds that it takes to start.
    DRIVER_COPY_SIZE = 256 << 10
    # What one workgroup moves of a large copy, and the most in a row of a table. Less fills the
    # device sooner; more launches fewer workgroups.
    GROUP_BYTES = 8 << 10
    ROW_BYTES = 16 << 10
    # A move up to this is cut into rows of a table, which share one dispatch.
    MOST_TABLED = 256 << 10
    # The temporary of a copy whose ranges overlap. Larger needs fewer barriers.
    OVERLAP_PIECE = 64 << 20
    # A recording is cut after this many levels or bytes: Ctrl-C is seen only between segments.
    MOST_SEGMENT_LEVELS = 1024
    MOST_SEGMENT_COST = 1 << 30
    # Repeats are batched until a submission takes about this long. Longer delays Ctrl-C.
    BATCH_NANOSECONDS = 4_000_000
    FIRST_BATCH = 3
    MOST_BATCHED = 1024
    # How long a run polls the device before it sleeps. Waking costs tens of microseconds.
    DEVICE_SPIN_NANOSECONDS = 500_000
    # How long the exit waits for daemon threads to leave the driver, before it skips its handlers.
    EXIT_NANOSECONDS = 2_000_000_000
    # Recordings kept for one command buffer, each for its own bindings.
    MOST_RECORDINGS = 64
    # Runs in progress at once. They mostly sleep, and each may hold FRAME_COUNT pieces of staging.
    QUEUE_THREADS = 4
