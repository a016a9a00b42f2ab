"""torch tensors as operands."""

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
        hal.copy(y, hal.clone(x.T.requires_grad_()))
        assert y.tolist() == [[2, 4], [3, 1.5]], y
    """)


def test_a_tensor_is_a_value():
    assert hal.full(2, torch.tensor(1.5, requires_grad=True)).tolist() == [1.5, 1.5]


def test_a_tensor_that_requires_grad_is_written_only_under_no_grad():
    weight = torch.nn.Parameter(torch.ones(2))
    assert hal.clone(weight).tolist() == [1, 1]
    with pytest.raises(hal.PermissionDeniedError, match="no_grad"):
        hal.fill(weight, 0)
    with torch.no_grad():
        hal.fill(weight, 2)
    assert weight.tolist() == [2, 2]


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
