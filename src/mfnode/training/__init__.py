"""From a spec to a run: `build` makes its parts, `trainer` steps them, and `recording` stores and resumes."""
