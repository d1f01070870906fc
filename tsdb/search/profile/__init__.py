"""Discords and motifs: the two ends of the profile of each window's distance to its nearest neighbour."""
