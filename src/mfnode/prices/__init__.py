"""The time, memory and disk of a task, known before it starts and without importing torch.

No result depends on a price, so nothing that makes one imports this package.
"""
