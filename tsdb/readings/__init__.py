"""Timestamped readings: put on a regular step, merged with those stored, and trimmed.

The rows of a sensor depend only on the set of its readings, not on how those arrived. `grid` decides them a
block at a time with a bounded look ahead, and each row's ledger keeps enough to give its readings back. So a
top-up grids the few blocks around what is new again, and stops at the first that comes out as it was.
"""
