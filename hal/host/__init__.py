"""The host back end: commands run on the CPU's cores."""
