"""Cells, numbers, rows and series from a file of any format. Nothing here knows what a table means."""
