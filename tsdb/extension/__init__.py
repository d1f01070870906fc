"""The SQL face: virtual tables, table functions and scalar functions.

`registration` lists what a connection gains. Nothing that it imports loads a kernel before SQL calls for one,
so that connecting does not load numba.
"""
