"""Example 2, with a squared error."""
