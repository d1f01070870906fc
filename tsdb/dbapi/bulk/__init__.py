"""A connection's batch methods, and the arrays and frames that they take."""
