"""Buffers, command buffers and queues for NumPy, on every CPU core and on Vulkan."""
