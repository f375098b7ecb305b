"""Distances, estimates and exact values: arrays in, numbers out."""

MOST_PAIRS = 8192**2  # of points, in one exact transport
