"""The search for the nearest rows among pages: the tree, the summaries, then the refiner."""
