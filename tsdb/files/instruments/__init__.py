"""The files that instruments write. Each kind is a thin adapter over its field's own reader.

An adapter is a module whose `opened(source)` gives a `recording.Recording`. Only it imports its library.
"""
