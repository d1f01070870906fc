"""The rows of an export, in large parts, and the formats that DuckDB helps to write them in."""
