"""The search among the windows of a recording."""
