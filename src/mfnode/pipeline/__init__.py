"""The workflow: a config becomes a `plan` of `tasks`, and each `job` carries one out in its stage's module."""
