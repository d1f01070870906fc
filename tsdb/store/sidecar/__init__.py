"""The LMDB file beside a database: checksummed values under keys. It knows nothing of series."""
