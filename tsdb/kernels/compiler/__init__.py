"""All contact with numba's and LLVM's insides: compiling, caching, vectors, pointers and callbacks."""
