"""The virtual table module `tsdb`."""
