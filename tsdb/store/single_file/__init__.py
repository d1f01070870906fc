"""The `ValueStore` of a database that is one file. It knows nothing of series."""
