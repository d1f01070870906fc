"""The searches that have no query: every window of some rows against every other."""
