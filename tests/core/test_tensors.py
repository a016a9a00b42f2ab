"""torch tensors as operands."""

import weakref

import numpy as np
import pytest

import hal

torch = pytest.importorskip("torch")

NUMPY_DTYPES = ["bool", "uint8", "int16", "uint16", "int64", "float16", "float32", "complex64"]
OTHER_DTYPES = ["bfloat16", "float8_e4m3fn", "float8_e5m2"]


@pytest.mark.parametrize("name", NUMPY_DTYPES + OTHER_DTYPES)
def test_copy_and_fill(name):
    dtype = getattr(torch, name)
    source = torch.arange(24).reshape(4, 6).to(dtype)[1:, ::2].T
    out = torch.zeros(3, 3, dtype=dtype)
    hal.copy(out, source)
    assert out.tolist() == source.tolist()
    hal.fill(out[:, 1], 3.3)
    assert out[:, 1].tolist() == torch.full((3,), 3.3).to(dtype).tolist()


@pytest.mark.parametrize("other", ["uint16", "float16", "int16"])
def test_bfloat16_is_a_dtype_of_its_own(other):
    with pytest.raises(hal.InvalidArgumentError, match="bfloat16"):
        hal.copy(torch.zeros(2, dtype=torch.bfloat16), torch.zeros(2, dtype=getattr(torch, other)))


def test_bfloat16_is_that_of_ml_dtypes():
    ml_dtypes = pytest.importorskip("ml_dtypes")
    out = torch.zeros(2, dtype=torch.bfloat16)
    hal.copy(out, np.array([1.5, -2], ml_dtypes.bfloat16))
    assert out.tolist() == [1.5, -2]


def test_without_ml_dtypes_or_the_exchange_api(run_script):
    run_script("""
        import sys
        sys.modules["ml_dtypes"] = None
        import hal, torch
        torch.Tensor.__dlpack_c_exchange_api__ = None

        x, y = torch.zeros(2, 2, dtype=torch.bfloat16), torch.zeros(2, 2, dtype=torch.bfloat16)
        hal.fill(x, 1.5)
        hal.fill(x[0], [2, 3])
        hal.fill(x[1, :1], torch.tensor(4.0))
        hal.copy(y, hal.clone(x.T))
        assert y.tolist() == [[2, 4], [3, 1.5]], y
        hal.fill(z := torch.zeros(1, dtype=torch.float8_e4m3fn), 1.0625 + 1e-10)
        assert z.tolist() == torch.full((1,), 1.0625 + 1e-10, dtype=z.dtype).tolist(), z
    """)


def test_a_tensor_is_a_value():
    assert hal.full(2, torch.tensor(1.5)).tolist() == [1.5, 1.5]


@pytest.mark.parametrize("name", OTHER_DTYPES)
@pytest.mark.parametrize("value", [1000.0, float("inf"), 1.0625 + 1e-10, 1 + 2**-8 + 1e-12, 17])
def test_a_fill_converts_as_torch_does(name, value):
    expected, *results = torch.zeros(5, 2, dtype=getattr(torch, name))
    expected[...] = torch.tensor(value, dtype=torch.float64)  # a bare number may not overflow
    for out, form in zip(results, [value, np.float64(value), [value] * 2, np.array(value)]):
        hal.fill(out, form)
        assert str(out.tolist()) == str(expected.tolist()), form  # as text, NaN equals NaN


def recorded(record, **bindings):
    with hal.device().command_buffer() as cb:
        record(cb)
    return lambda: cb.run(bindings or None)


def submitted(tensor):
    with hal.device().command_buffer() as cb:
        cb.fill(tensor, 2)
    return lambda: hal.device().queue().submit(cb).wait()


def wrapped(use):
    def prepare(tensor):
        buffer = hal.device().allocator.wrap(tensor)
        return lambda: use(buffer)

    return prepare


def write_mapped(buffer):
    with buffer.map(hal.MemoryAccess.WRITE) as mapping:
        mapping.asarray(np.float32)[:] = 2


TWO = np.float32(2)
# Each prepares to write a tensor, and returns the function that writes it.
WRITERS = {
    "fill": lambda t: lambda: hal.fill(t, 2),
    "copy to a view": lambda t: lambda: hal.copy(t[::2], TWO),
    "copy_blocks": lambda t: lambda: hal.copy_blocks(t, TWO[None], [0]),
    "apply": lambda t: lambda: hal.apply(np.add, t, t, out=t),
    "concatenate": lambda t: lambda: hal.concatenate([np.full(len(t), TWO)], out=t),
    "concatenate itself": lambda t: lambda: hal.concatenate([TWO[None], t[1:]], out=t),
    "queued": lambda t: lambda: hal.device().queue().fill(t, 2).wait(),
    "updated": lambda t: lambda: hal.device().queue().update(t, TWO).wait(),
    "recorded": lambda t: recorded(lambda cb: cb.fill(t, 2)),
    "bound": lambda t: recorded(lambda cb: cb.fill(cb.slot("t", len(t), "f4"), 2), t=t),
    "submitted": submitted,
    "buffer": wrapped(lambda buffer: buffer.subspan(0, 4).fill(TWO)),
    "buffer view": wrapped(lambda buffer: hal.device().queue().fill(buffer.view("f4"), 2).wait()),
    "mapping": wrapped(write_mapped),
}
READERS = {
    "clone": hal.clone,
    "copy": lambda t: hal.copy(torch.empty(2), t),
    "apply": lambda t: hal.apply(np.negative, t),
    "stack": lambda t: hal.stack([t, t]),
    "value": lambda t: hal.fill(torch.empty(2), t),
    "full": lambda t: hal.full(2, t),
    "queued": lambda t: hal.device().queue().copy(torch.empty(2), t).wait(),
    "recorded": lambda t: recorded(lambda cb: cb.copy(torch.empty(2), t))(),
    "bound": lambda t: recorded(lambda cb: cb.copy(torch.empty(2), cb.slot("t", 2, "f4")), t=t)(),
    "wrap": lambda t: hal.device().allocator.wrap(t).read(),
}


@pytest.mark.parametrize("size", [2, 100_000])
@pytest.mark.parametrize("writer", WRITERS)
def test_backward_notices_a_write(writer, size):
    weight, batch = torch.ones(size, requires_grad=True), torch.ones(size)
    write = WRITERS[writer](batch)
    loss = (weight * batch).sum()
    write()
    assert batch[0] == 2
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        loss.backward()


@pytest.mark.parametrize("reader", READERS)
def test_backward_is_not_upset_by_a_read_or_a_refused_write(reader):
    weight, batch = torch.ones(2, requires_grad=True), torch.full((2,), 3.0)
    loss = (weight * batch).sum()
    READERS[reader](batch)
    with pytest.raises(hal.InvalidArgumentError):
        hal.copy(batch, torch.ones(3))
    loss.backward()
    assert weight.grad.tolist() == [3, 3]


@pytest.mark.parametrize("writer", WRITERS)
def test_an_inference_tensor_is_written_only_in_inference_mode(writer):
    with torch.inference_mode():
        tensor = torch.ones(2)
        write = WRITERS[writer](tensor)
    with pytest.raises(hal.PermissionDeniedError, match="inference_mode"):
        write()
    assert hal.clone(tensor).tolist() == [1, 1]
    with torch.inference_mode():
        write()
    assert tensor[0] == 2


@pytest.mark.parametrize("use", [*READERS.values(), lambda t: hal.fill(t, 1)])
def test_a_tensor_that_requires_grad_is_used_only_without_grad(use):
    weight = torch.nn.Parameter(torch.ones(2))
    for tensor in weight, weight * 1:
        with pytest.raises(hal.PermissionDeniedError, match=r"detach\(\).*no_grad"):
            use(tensor)
    use(weight.detach())
    with torch.no_grad():
        use(weight)


def test_a_recording_notices_a_tensor_that_has_come_to_require_grad():
    tensor, weight = torch.ones(2), torch.nn.Parameter(torch.ones(2))
    with torch.no_grad():
        run = recorded(lambda cb: cb.copy(weight, tensor))
    run()
    tensor += weight
    with pytest.raises(hal.PermissionDeniedError, match="requires grad"):
        run()


def test_empty_and_zero_dimensional_tensors():
    assert hal.clone(torch.zeros(0, 3)).shape == (0, 3)
    assert hal.clone(torch.tensor(7)).tolist() == 7


def shrunk():
    tensor = torch.ones(100)[50:]
    tensor.untyped_storage().resize_(8)
    return tensor


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize(
    ("make", "error", "message"),
    [
        (lambda: torch.tensor([1 + 2j]).conj(), hal.InvalidArgumentError, "resolve_conj"),
        (lambda: torch.tensor([1 + 2j]).conj().imag, hal.InvalidArgumentError, "resolve_neg"),
        (shrunk, hal.InvalidArgumentError, "storage"),
        (lambda: torch.ones(2, device="meta"), TypeError, "src"),
        (lambda: torch.eye(2).to_sparse(), TypeError, "dense"),
        (lambda: torch.nested.nested_tensor([torch.ones(1), torch.ones(2)]), TypeError, "dense"),
        (lambda: torch.quantize_per_tensor(torch.ones(2), 0.1, 0, torch.qint8), TypeError, "dense"),
        (lambda: torch.masked.masked_tensor(torch.ones(2), torch.ones(2) > 0), TypeError, "src"),
    ],
)
def test_tensors_whose_bytes_are_not_their_values(make, error, message):
    with pytest.raises(error, match=message):
        hal.clone(make())


@pytest.mark.parametrize("operand", [lambda t: t, lambda t: hal.device().allocator.wrap(t)])
@pytest.mark.parametrize(
    "replace",
    [
        lambda t: t.resize_(1 << 16),
        lambda t: t.share_memory_(),
        lambda t: t.set_(torch.zeros(4)),
        lambda t: t.untyped_storage().resize_(0),
    ],
)
def test_replaced_storage_is_found_before_a_run(operand, replace):
    tensor = torch.ones(4)
    with hal.device().command_buffer() as cb:
        cb.fill(operand(tensor), 0)
    cb.run()
    assert not tensor.any()
    replace(tensor)
    with pytest.raises(hal.FailedPreconditionError, match="replaced"):
        cb.run()


@pytest.mark.parametrize(
    "use",
    [
        lambda buffer: buffer.fill(0),
        lambda buffer: buffer.subspan(4).read(),
        lambda buffer: hal.fill(buffer.view("f4"), 0),
        lambda buffer: buffer.asarray(),
        lambda buffer: buffer.map(hal.MemoryAccess.READ),
    ],
)
def test_replaced_storage_is_found_behind_a_wrapped_buffer(use):
    tensor = torch.ones(4)
    buffer = hal.device().allocator.wrap(tensor)
    use(buffer)
    tensor.resize_(1 << 16)
    with pytest.raises(hal.FailedPreconditionError, match="replaced"):
        use(buffer)


def test_torch_shares_a_buffer():
    buffer = hal.device().allocator.allocate(3)
    torch.from_dlpack(buffer).fill_(4)
    assert buffer.read() == b"\4\4\4"


REPLACEMENTS = """
import multiprocessing, sys
import numpy as np, torch, torch.multiprocessing, hal

device, size = hal.device(sys.argv[1]), 1 << 22
here, there = multiprocessing.Pipe()
ways = [
    (lambda: torch.zeros(size), lambda t: t.resize_(2 * size)),
    (lambda: torch.zeros(size), lambda t: t.untyped_storage().resize_(0)),
    (lambda: torch.zeros(size), lambda t: (here.send(t), there.recv())),
    (lambda: torch.from_numpy(np.zeros(size, np.float32)), lambda t: t.share_memory_()),
]

def submit(queue, tensor, **links):
    with device.command_buffer() as cb:
        cb.fill(cb.slot("x", size, np.float32), 1)
    return queue.submit(cb, bindings={"x": tensor}, repeat=20, **links)

uses = [
    submit,
    lambda queue, t, **links: queue.fill(t[::2], 1, **links),
    lambda queue, t, **links: queue.copy(np.empty(size, np.float32), t, **links),
    lambda queue, t, **links: queue.fill(hal.device().allocator.wrap(t), 1, **links),
]
"""


def test_memory_that_is_replaced_under_queued_work_fails_it(device, run_script):
    source = """
for make, replace in ways:
    for use in uses:
        queue, gate, tensor = device.queue(), device.user_event(), make()
        event, later = use(queue, tensor, wait=[gate]), queue.marker()
        replace(tensor)
        gate.complete()
        assert isinstance(event.exception().__cause__, hal.FailedPreconditionError)
        assert "replaced" in str(later.exception())

        event = use(queue, tensor := make())  # it may be running, or over
        replace(tensor)
        assert event.exception() is None or "replaced" in str(event.exception())
"""
    run_script(REPLACEMENTS + source, device.name)


def test_memory_that_is_replaced_while_a_call_waits_is_not_touched(run_script):
    source = """
import threading

def run(tensor, x):
    with device.command_buffer() as cb:
        cb.copy(tensor, x)
    cb.run()

calls = [hal.copy, lambda t, x: hal.copy(x, t), lambda t, x: hal.fill(t, x[:1]), run]
calls += [lambda t, x: hal.concatenate([t, x]), lambda t, x: hal.concatenate([x], out=t)]
for make, replace in ways:
    for call in calls:
        gate, tensor, x = device.user_event(), make(), np.zeros(size, np.float32)
        device.queue().fill(x, 1, wait=[gate])
        threading.Timer(0.03, lambda: (replace(tensor), gate.complete())).start()
        try:
            call(tensor, x)
        except (hal.FailedPreconditionError, hal.InvalidArgumentError, TypeError):
            refused = True  # or else it was replaced before the call began
assert refused
"""
    run_script(REPLACEMENTS + source, "host")


def test_an_array_on_a_wrapped_tensor_keeps_its_bytes(run_script):
    source = """
for make, replace in ways:
    array = hal.device().allocator.wrap(tensor := make()).asarray()
    replace(tensor)
    array[:] = 1
    assert array.all()
"""
    run_script(REPLACEMENTS + source, "host")


def test_a_tensor_that_was_queued_is_freed_and_shared_as_ever():
    array = np.zeros(1 << 16)
    tensor, gone = torch.from_numpy(array), weakref.ref(array)
    shared = torch.zeros(1 << 16).share_memory_()
    for each in tensor, tensor, shared:
        hal.device().queue().fill(each, 1).wait()
    assert array.all() and shared.all() and shared.is_shared()
    del array, tensor
    assert gone() is None
