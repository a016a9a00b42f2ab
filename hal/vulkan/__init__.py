"""The Vulkan back end. Importing it needs no loader, and opens none."""

from hal.vulkan.allocator import VulkanAllocator, VulkanBuffer
from hal.vulkan.device import VulkanDevice, device_names, open_device

__all__ = ["VulkanAllocator", "VulkanBuffer", "VulkanDevice", "device_names", "open_device"]
