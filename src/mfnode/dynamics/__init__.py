"""The paper's algorithm on plain tensors. Numbers in brackets are the paper's equations.

Shapes are written with B for a batch of independent systems, n layers, N1 samples, N2 particles,
d state components and p parameters.
"""
