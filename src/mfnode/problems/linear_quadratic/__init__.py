"""Linear dynamics and quadratic costs, where every error is known exactly."""
