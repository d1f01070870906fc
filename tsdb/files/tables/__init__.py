"""Series from a table's rows, whatever kind of file holds it."""
