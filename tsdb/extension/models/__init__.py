"""Fitted models as virtual tables, and the functions that apply them."""
