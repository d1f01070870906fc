"""All contact with numba's and LLVM's insides: compiling, caching, vectors, pointers and callbacks.

Each module imports from `numba` itself before any part of it. Only that waits for another thread's import.
"""
