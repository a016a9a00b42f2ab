"""Loads SPIR-V as pipelines, once it is known to be within what the device can do."""

import contextlib
import hashlib
import math
import operator
from collections.abc import Callable, Iterable, Iterator, Mapping
from importlib import resources
from typing import Any

import numpy as np

from hal.core.device import Device
from hal.core.disk_cache import CacheFile
from hal.core.errors import InvalidArgumentError, OutOfRangeError
from hal.core.executable import Kernel, pack_constant
from hal.core.layout import Binding, Constant
from hal.vulkan import spirv
from hal.vulkan.block_layout import operand_check
from hal.vulkan.bounds import bound_entry_point, free_binding
from hal.vulkan.gpu import LogicalDevice
from hal.vulkan.pipeline import PipelineCache, PipelineOwner
from hal.vulkan.reflection import Descriptor, EntryPoint, Reflection
from hal.vulkan.robustness import Target
from hal.vulkan.source import read_source, validate


def prepare(
    device: Device,
    logical: LogicalDevice,
    source: object,
    specialization: Mapping[Any, Any],
    *,
    optimize: bool = True,
) -> tuple[object, Callable[[], list[Kernel]]]:
    """Return the key of an executable, and the function that loads it."""
    code = read_source(source)
    key = hashlib.sha256(code).digest(), bool(optimize)
    return key, lambda: load_kernels(device, logical, code, specialization, bool(optimize))


def load_kernels(
    device: Device,
    logical: LogicalDevice,
    code: bytes,
    specialization: Mapping[Any, Any],
    optimize: bool,
) -> list[Kernel]:
    """Return a kernel for each compute entry point. All checks come before the driver is called."""
    parsed = spirv.parse(code)
    if any(each.opcode == spirv.Op.TYPE_FORWARD_POINTER for each in parsed.instructions):
        raise InvalidArgumentError(
            "the module uses buffer references; hal must see each buffer as a binding"
        )
    reflection = Reflection(parsed)
    require_features(logical, reflection)
    values = pack_specialization(reflection, specialization)
    entries = reflection.entry_points(values)
    for entry in entries:
        require_within_limits(logical.limits, entry)
    validate(spirv.assemble(parsed), logical.scalar_layout)
    target = Target(logical.capabilities, logical.is_robust)
    modules = [bound_entry_point(reflection, entry, target) for entry in entries]
    bounds = 0, free_binding(reflection), True, 0, 4
    kernels = []
    with cache_on_disk(logical, [*modules, repr((values, optimize)).encode()]) as cache:
        for entry, module in zip(entries, modules, strict=True):
            buffers = [
                (d.set, d.binding, d.is_uniform, d.least_size, d.granule) for d in entry.descriptors
            ]
            pipeline = PipelineOwner(
                cache,
                module,
                entry.name,
                push_size=push_size_of(entry.constants),
                descriptors=[*buffers, bounds],
                specialization=values,
                optimize=optimize,
                takes_offset=entry.reads_global_id,
            )
            bindings = [binding_of(entry, descriptor) for descriptor in entry.descriptors]
            kernel = Kernel(
                entry.name,
                [*bindings, *entry.constants],
                device=device,
                native=pipeline.address,
                workgroup_size=entry.workgroup_size,
                owner=pipeline,
            )
            kernels.append(kernel)
    return kernels


def binding_of(entry: EntryPoint, descriptor: Descriptor) -> Binding:
    label = f"{descriptor.name or f'binding {descriptor.binding}'} of kernel {entry.name!r}"
    check = operand_check(label, descriptor.blocks.values(), descriptor.dtype)
    return Binding(descriptor.access, descriptor.dtype, name=descriptor.name, check=check)


def load_built_ins(logical: LogicalDevice, names: Iterable[str]) -> list[PipelineOwner]:
    """Return the pipelines of the shaders with these names."""
    folder = resources.files("hal.vulkan") / "shaders"
    modules = [(folder / f"{name}.spv").read_bytes() for name in names]
    entries = [Reflection(spirv.parse(module)).entry_points({})[0] for module in modules]
    with cache_on_disk(logical, modules) as cache:
        return [
            PipelineOwner(cache, module, entry.name, push_size=push_size_of(entry.constants))
            for module, entry in zip(modules, entries, strict=True)
        ]


@contextlib.contextmanager
def cache_on_disk(logical: LogicalDevice, inputs: list[bytes]) -> Iterator[PipelineCache]:
    """Give the cache for pipelines that are made from `inputs`, and store it if it is new."""
    digests = b"".join(hashlib.sha256(each).digest() for each in inputs)
    file = CacheFile("vulkan", logical.cache_key + digests)
    stored = file.read()
    cache = PipelineCache(logical, stored)
    yield cache
    if not stored:
        file.write(cache.read())


def push_size_of(constants: Iterable[Constant]) -> int:
    ends = [(each.offset or 0) + np.dtype(each.dtype).itemsize for each in constants]
    return (max(ends, default=0) + 3) & -4


def require_features(logical: LogicalDevice, reflection: Reflection) -> None:
    missing = [f"capability {n}" for n in sorted(reflection.capabilities - logical.capabilities)]
    missing += sorted(reflection.extensions - logical.extensions)
    if missing:
        raise InvalidArgumentError(
            f"the module needs SPIR-V {', '.join(missing)}, "
            f"which hal cannot give it on {logical.description}"
        )


def pack_specialization(reflection: Reflection, given: Mapping[Any, Any]) -> dict[int, bytes]:
    """Return the bytes of each constant by SpecId. Vulkan itself would ignore an unknown one."""
    known = reflection.spec_constants
    numbers = {constant.name: number for number, constant in known.items() if constant.name}
    values = {}
    for key, value in given.items():
        number = numbers.get(key) if isinstance(key, str) else operator.index(key)
        if number not in known:
            choices = [constant.name or n for n, constant in sorted(known.items())]
            raise InvalidArgumentError(
                f"the module has no specialization constant {key!r}; it has {choices}"
            )
        if number in values:
            raise InvalidArgumentError(f"specialization constant {key!r} is given twice")
        dtype = known[number].dtype
        packed = pack_constant(dtype, value, f"specialization constant {key!r}")
        values[number] = packed.ljust(4, b"\0") if dtype.kind == "b" else packed
    return dict(sorted(values.items()))


def require_within_limits(limits: Mapping[str, Any], entry: EntryPoint) -> None:
    size = entry.workgroup_size
    uniforms = sum(descriptor.is_uniform for descriptor in entry.descriptors)
    sets = 1 + max((descriptor.set for descriptor in entry.descriptors), default=0)
    widths = zip("xyz", size, limits["maxComputeWorkGroupSize"], strict=True)
    for what, count, limit in (
        *((f"items along {axis} in a workgroup", width, most) for axis, width, most in widths),
        ("items in a workgroup", math.prod(size), limits["maxComputeWorkGroupInvocations"]),
        ("bytes of shared memory", entry.shared_size, limits["maxComputeSharedMemorySize"]),
        ("bytes of push constants", push_size_of(entry.constants), limits["maxPushConstantsSize"]),
        ("descriptor sets", sets, limits["maxBoundDescriptorSets"]),
        # One uniform buffer holds the kernel's bounds.
        ("uniform buffers", uniforms, limits["maxPerStageDescriptorUniformBuffers"] - 1),
        (
            "storage buffers",
            len(entry.descriptors) - uniforms,
            limits["maxPerStageDescriptorStorageBuffers"],
        ),
        *(
            (f"bytes in binding {each.binding}", each.least_size, 0xFFFFFFFF)
            for each in entry.descriptors
        ),
    ):
        if count > limit:
            raise OutOfRangeError(
                f"entry point {entry.name!r} has {count} {what}; this device's limit is {limit}"
            )
