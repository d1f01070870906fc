"""Work on a whole database: checking, copying and shrinking it."""
