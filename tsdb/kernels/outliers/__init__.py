"""The arithmetic of angle-based outliers."""
