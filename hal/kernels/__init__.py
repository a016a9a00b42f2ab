"""Where host kernels come from. Each source registers itself with core."""
