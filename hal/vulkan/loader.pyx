"""Opens the Vulkan loader at run time and finds the devices that hal can use."""
cimport cython
from cpython.mem cimport PyMem_Calloc, PyMem_Free
from libc.stdint cimport uint32_t
from libc.stdio cimport FILE, fflush, fopen, fprintf
from posix.dlfcn cimport RTLD_LOCAL, RTLD_NOW, dlopen, dlsym

from hal.native.sync cimport pthread_atfork
from hal.vulkan.api cimport *
from hal.vulkan.exiting cimport precede_exit_handlers

import os
import threading

from hal.core.errors import ExecutionError, FailedPreconditionError, ResourceExhaustedError

INSTALL = ("install the Vulkan loader and your GPU's driver (on Debian and Ubuntu: libvulkan1, "
           "and mesa-vulkan-drivers or NVIDIA's driver)")
PREFERENCE = [VK_PHYSICAL_DEVICE_TYPE_DISCRETE_GPU, VK_PHYSICAL_DEVICE_TYPE_INTEGRATED_GPU,
              VK_PHYSICAL_DEVICE_TYPE_VIRTUAL_GPU, VK_PHYSICAL_DEVICE_TYPE_OTHER,
              VK_PHYSICAL_DEVICE_TYPE_CPU]

ctypedef VkResult (*CreateInstance)(const VkInstanceCreateInfo*, const void*,
                                    VkInstance*) noexcept nogil

cdef enum:
    MOST_ADAPTERS = 64
    MOST_QUEUE_FAMILIES = 32

cdef object searching = threading.Lock()
cdef tuple search_result = None
cdef VkInstance instance_handle  # lasts as long as the process


cdef int refuse_result(VkResult result, const char* what) except -1:
    if result in (VK_ERROR_OUT_OF_HOST_MEMORY, VK_ERROR_OUT_OF_DEVICE_MEMORY):
        raise ResourceExhaustedError(f"no memory to {what.decode()}")
    if result == VK_ERROR_DEVICE_LOST:
        raise ExecutionError(f"could not {what.decode()}: the Vulkan device was lost")
    raise ExecutionError(f"could not {what.decode()}: the driver answered VkResult {result}")


FORKED = ("Vulkan cannot be used in a process that was forked after loading it: "
          "start workers with the 'spawn' or 'forkserver' method")


cdef int require_unforked() except -1:
    if is_forked:
        raise FailedPreconditionError(FORKED)
    return 0


cdef void note_fork() noexcept nogil:
    global is_forked
    is_forked = True


@cython.final
cdef class Adapter:
    """A physical device that hal can use."""

    def __init__(self):
        raise TypeError("an Adapter comes from find_adapters")


def find_adapters():
    """Return the usable adapters, the best first, and what to tell someone who finds none."""
    global search_result
    if is_forked:
        return (), FORKED
    with searching:
        if search_result is None:
            search_result = search()
        return search_result


cdef tuple search():
    global find_device_function, instance_handle
    cdef void* library = dlopen("libvulkan.so.1", RTLD_NOW | RTLD_LOCAL)
    if library == NULL:
        return (), f"libvulkan.so.1 was not found: {INSTALL}"
    pthread_atfork(NULL, NULL, note_fork)
    cdef Finder find = <Finder>dlsym(library, "vkGetInstanceProcAddr")
    cdef VkInstance handle = NULL
    cdef VkResult result = create_instance(find, &handle)
    if result != VK_SUCCESS:
        return (), f"the Vulkan loader found no Vulkan 1.2 driver (VkResult {result}): {INSTALL}"
    find_device_function = find(handle, "vkGetDeviceProcAddr")
    instance_handle = handle
    found = list_adapters()
    if found[0]:
        precede_exit_handlers()
    return found


def list_adapters():
    """Ask the driver anew for what `find_adapters`, which must have found some, remembers."""
    if instance_handle == NULL:
        raise FailedPreconditionError("the Vulkan loader has not been opened")
    cdef VkPhysicalDevice[MOST_ADAPTERS] handles
    cdef uint32_t index, count = MOST_ADAPTERS
    cdef Adapter adapter
    if instance.vkEnumeratePhysicalDevices(instance_handle, &count, handles) < 0:
        count = 0
    ranked, reasons = [], []
    for index in range(count):
        adapter = Adapter.__new__(Adapter)
        lacking = examine(adapter, handles[index])
        if lacking:
            reasons.append(f"{adapter.description} lacks {', '.join(lacking)}")
        else:
            ranked.append((PREFERENCE.index(adapter.properties.deviceType), index, adapter))
    advice = "; ".join(reasons) or "the Vulkan loader found no device"
    return tuple([entry[2] for entry in sorted(ranked)]), f"{advice}: {INSTALL}"


cdef VkBool32 log_message(VkDebugUtilsMessageSeverityFlagBitsEXT severity,
                          VkDebugUtilsMessageTypeFlagsEXT kinds,
                          const VkDebugUtilsMessengerCallbackDataEXT* data,
                          void* log) noexcept nogil:
    fprintf(<FILE*>log, "%s\n", data.pMessage)
    fflush(<FILE*>log)
    return False


cdef VkResult create_instance(Finder find, VkInstance* handle) except? -1:
    """With HAL_VULKAN_VALIDATION set, every validation message is appended to that file."""
    cdef VkApplicationInfo application = blank_VkApplicationInfo()
    application.pEngineName = "hal"
    application.apiVersion = VULKAN_1_2
    cdef VkInstanceCreateInfo info = blank_VkInstanceCreateInfo()
    info.pApplicationInfo = &application

    cdef const char* layer = "VK_LAYER_KHRONOS_validation"
    cdef const char** extensions = ["VK_EXT_debug_utils", "VK_EXT_validation_features"]
    cdef VkValidationFeatureEnableEXT extra = (
        VK_VALIDATION_FEATURE_ENABLE_SYNCHRONIZATION_VALIDATION_EXT)
    cdef VkValidationFeaturesEXT validation = blank_VkValidationFeaturesEXT()
    cdef VkDebugUtilsMessengerCreateInfoEXT logging = blank_VkDebugUtilsMessengerCreateInfoEXT()
    cdef bytes log_path = os.environb.get(b"HAL_VULKAN_VALIDATION")
    if log_path:
        logging.pUserData = fopen(log_path, "ae")
        if logging.pUserData == NULL:
            raise OSError(f"cannot append to HAL_VULKAN_VALIDATION={os.fsdecode(log_path)}")
        logging.pfnUserCallback = <void*>log_message
        logging.messageSeverity = (VK_DEBUG_UTILS_MESSAGE_SEVERITY_WARNING_BIT_EXT
                                   | VK_DEBUG_UTILS_MESSAGE_SEVERITY_ERROR_BIT_EXT)
        logging.messageType = (VK_DEBUG_UTILS_MESSAGE_TYPE_VALIDATION_BIT_EXT
                               | VK_DEBUG_UTILS_MESSAGE_TYPE_PERFORMANCE_BIT_EXT)
        validation.enabledValidationFeatureCount = 1
        validation.pEnabledValidationFeatures = &extra
        info.pNext = &validation
        info.enabledLayerCount, info.ppEnabledLayerNames = 1, &layer
        info.enabledExtensionCount, info.ppEnabledExtensionNames = 2, extensions

    cdef CreateInstance create = <CreateInstance>find(NULL, "vkCreateInstance")
    cdef VkResult result
    with nogil:
        result = create(&info, NULL, handle)
    if result == VK_ERROR_LAYER_NOT_PRESENT and log_path:
        raise FailedPreconditionError("HAL_VULKAN_VALIDATION is set, but the validation layer is "
                                      "missing: install vulkan-validationlayers")
    if result != VK_SUCCESS:
        return result
    find_instance_functions(&instance, find, handle[0])
    cdef VkDebugUtilsMessengerEXT messenger
    if log_path:
        check(instance.vkCreateDebugUtilsMessengerEXT(handle[0], &logging, NULL, &messenger),
              "log validation messages")
    return VK_SUCCESS


cdef list examine(Adapter adapter, VkPhysicalDevice handle):
    """Fill in an adapter, and return the names of what hal needs and it lacks."""
    adapter.handle = handle
    instance.vkGetPhysicalDeviceProperties(handle, &adapter.properties)
    adapter.description = (<char*>adapter.properties.deviceName).decode(errors="replace")
    if adapter.properties.apiVersion < VULKAN_1_2:
        return ["Vulkan 1.2"]
    adapter.extensions = list_extensions(handle)
    cdef VkPhysicalDeviceVulkan12Features newer = blank_VkPhysicalDeviceVulkan12Features()
    cdef VkPhysicalDeviceFeatures2 features = blank_VkPhysicalDeviceFeatures2()
    features.pNext = &newer
    instance.vkGetPhysicalDeviceFeatures2(handle, &features)
    needs = {
        "a compute queue": choose_queue_family(adapter),
        "timelineSemaphore": newer.timelineSemaphore,
        "bufferDeviceAddress": newer.bufferDeviceAddress,
        "storageBuffer8BitAccess": newer.storageBuffer8BitAccess,
        "shaderInt64": features.features.shaderInt64,
    }
    return [name for name, is_there in needs.items() if not is_there]


cdef frozenset list_extensions(VkPhysicalDevice handle):
    cdef uint32_t index, count = 0
    check(instance.vkEnumerateDeviceExtensionProperties(handle, NULL, &count, NULL),
          "list extensions")
    cdef VkExtensionProperties* found = <VkExtensionProperties*>PyMem_Calloc(
        count, sizeof(VkExtensionProperties))
    if found == NULL:
        raise MemoryError()
    try:
        check(instance.vkEnumerateDeviceExtensionProperties(handle, NULL, &count, found),
              "list extensions")
        return frozenset([<bytes><char*>found[index].extensionName for index in range(count)])
    finally:
        PyMem_Free(found)


cdef bint choose_queue_family(Adapter adapter) noexcept:
    """Prefer a family without graphics: it answers sooner, and leaves the desktop its turn."""
    cdef VkQueueFamilyProperties[MOST_QUEUE_FAMILIES] families
    cdef uint32_t flags, unwanted, index, count = MOST_QUEUE_FAMILIES
    instance.vkGetPhysicalDeviceQueueFamilyProperties(adapter.handle, &count, families)
    for unwanted in (VK_QUEUE_GRAPHICS_BIT, 0):
        for index in range(count):
            flags = families[index].queueFlags
            if flags & VK_QUEUE_COMPUTE_BIT and not flags & unwanted:
                adapter.queue_family = index
                return True
    return False
