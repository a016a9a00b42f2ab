"""Cython declarations of the thin C headers."""
