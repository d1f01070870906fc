"""What a collection is made of: the listing of its rows, and the pages and recordings with their series."""
