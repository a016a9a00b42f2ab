"""Arrays whose values mean more than their bytes are refused, and other subclasses are not."""

import collections
import ctypes
import gc
import weakref

import numpy as np
import pytest

import hal


class WithUfuncs(np.ndarray):
    def __array_ufunc__(self, *arguments, **options):
        return NotImplemented


class WithFunctions(np.ndarray):
    def __array_function__(self, *arguments):
        return NotImplemented


class Plain(np.ndarray):
    pass


def recorded(record, **bindings):
    with hal.device().command_buffer() as cb:
        record(cb)
    cb.run(bindings or None)


MEANINGS = {
    "units": (lambda x: x * pytest.importorskip("astropy.units").km, "to_value"),
    "ufuncs": (lambda x: x.view(WithUfuncs), "np.asarray"),
    "functions": (lambda x: x.view(WithFunctions), "np.asarray"),
    "mask": (lambda x: np.ma.array(x, mask=[True, False]), "filled"),
}
USES = {
    "source": lambda x, out: hal.copy(out, x),
    "destination": lambda x, out: hal.copy(x, out),
    "queued": lambda x, out: hal.device().queue().copy(out, x),
    "update": lambda x, out: hal.device().queue().update(out, x),
    "binding": lambda x, out: recorded(lambda cb: cb.copy(out, cb.slot("x", 2, float)), x=x),
    "clone": lambda x, out: hal.clone(x),
    "wrap": lambda x, out: hal.device().allocator.wrap(x),
    "apply": lambda x, out: hal.apply(np.add, x, x, out=out),
    "apply to a list": lambda x, out: hal.apply(np.negative, [[x]]),
    "value": lambda x, out: hal.fill(out, x),
    "value to convert": lambda x, out: hal.fill(out.astype(np.float32), x[:1]),
    "value in a list": lambda x, out: hal.fill(out[None], [x]),
    "value in a deque": lambda x, out: hal.fill(out[None], collections.deque([x])),
    "pattern": lambda x, out: hal.fill(memoryview(out).cast("B"), x),
    "recorded pattern": lambda x, out: recorded(lambda cb: cb.fill(bytearray(16), x)),
    "full": lambda x, out: hal.full(2, x),
    "stack": lambda x, out: hal.stack([out, x]),
    "stack its items": lambda x, out: hal.stack(x),
    "stack lists": lambda x, out: hal.stack([(x, x)]),
    "concatenate into": lambda x, out: hal.concatenate([out], out=x),
}


@pytest.mark.parametrize("use", USES)
@pytest.mark.parametrize("meaning", MEANINGS)
def test_the_refusal_names_the_way_out(meaning, use):
    make, way_out = MEANINGS[meaning]
    x, out = make(np.ones(2)), np.zeros(2)
    with pytest.raises(TypeError, match=way_out):
        USES[use](x, out)
    assert not out.any() and np.asarray(x).all()


class GivesMasked:
    def __array__(self, dtype=None, copy=None):
        return np.ma.array([1.0, 2.0], mask=[True, False])


@pytest.mark.parametrize(
    "value", [np.ma.masked, [1, np.ma.masked], np.array([1, np.ma.masked], object), GivesMasked()]
)
def test_a_mask_is_found_where_it_hides(value):
    with pytest.raises(TypeError, match="masked"):
        hal.fill(np.zeros(2), value)


def test_a_masked_index_is_refused():
    with pytest.raises(TypeError, match="masked"):
        hal.copy_blocks(np.zeros(1), np.ones(2), src_index=[np.ma.array(1, mask=True)])


def test_a_list_that_holds_itself_is_refused_at_once():
    value = []
    value += [value, value]
    with pytest.raises(ValueError, match="nested"):
        hal.fill(np.zeros(2), value)


@pytest.mark.parametrize(
    "make",
    [
        lambda x: pytest.importorskip("pandas").Series(x),
        lambda x: pytest.importorskip("pandas").DataFrame(x),
        lambda x: pytest.importorskip("xarray").DataArray(x),
    ],
)
@pytest.mark.parametrize("use", ["source", "destination", "value", "apply", "stack", "binding"])
def test_labelled_arrays_are_told_of_to_numpy(make, use):
    with pytest.raises(TypeError, match=r"\.to_numpy\(\)"):
        USES[use](make(np.ones(2)), np.zeros(2))


@pytest.mark.filterwarnings("ignore::PendingDeprecationWarning")
@pytest.mark.parametrize("kind", [Plain, np.recarray, np.matrix])
def test_other_subclasses_are_arrays(kind):
    x = np.ones((1, 2)).view(kind)
    assert hal.apply(np.add, x, [x[0:1]]).tolist() == [[[2, 2]]]


class Bytes(bytearray):
    pass


@pytest.mark.parametrize(
    "make",
    [
        lambda: Plain(4),
        lambda: np.zeros(4).view(Plain),
        lambda: Bytes(4),
        lambda: type("Doubles", (ctypes.c_double * 4,), {})(),
        lambda: pytest.importorskip("torch").zeros(4),
    ],
)
@pytest.mark.parametrize(
    "operand",
    [
        lambda owner: owner,
        lambda owner: owner[1:][1:] if isinstance(owner, np.ndarray) else owner,
        lambda owner: hal.device().allocator.wrap(owner),
    ],
)
def test_an_operand_that_holds_its_own_command_buffer_is_collected(make, operand):
    owner = make()
    with hal.device().command_buffer() as owner.commands:
        owner.commands.fill(operand(owner), 1)
    gc.collect()
    owner.commands.run()
    assert hal.clone(owner)[-1]
    gone = weakref.ref(owner)
    del owner
    gc.collect()
    assert gone() is None
