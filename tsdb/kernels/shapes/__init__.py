"""Cross-correlation, for SBD, k-Shape and GRAIL."""
