"""Compiled arithmetic: arrays in, arrays out. Every module here but `pages.format` loads numba."""
