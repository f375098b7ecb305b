"""Example 2, with cross-entropy."""
