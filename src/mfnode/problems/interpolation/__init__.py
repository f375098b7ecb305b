"""Example 3: a series with gaps."""
