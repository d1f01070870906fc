"""The bytes of a page, and the kernels that write and read them."""
