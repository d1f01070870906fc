"""From a candidate's raw values to its exact DTW distance, shared by every kind of search."""
