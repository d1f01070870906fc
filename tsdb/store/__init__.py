"""Where series live. SQLite alone says what exists; a `ValueStore` holds the bytes. See docs/format.md."""
