"""Machine code for a field's formula, made by the LLVM that comes with Numba.

| Files | Job |
|---|---|
| `backend`, `form`, `calls`, `threads` | Tensors in, tensors out |
| `sweep`, `steps`, `counters` | The loops over layers, training steps and random numbers, for any field |
| `factors`, `plan` | Cut a formula into what depends on a sample, on a particle and on both |
| `layer`, `pairs`, `products` | The field's mean and pullback, from that plan |
| `ridge`, `terminal` | The built-in networks as formulas, and the gradient of a cost at one node |
| `code`, `tiles`, `emitter`, `elementary` | Python that writes LLVM's instructions as it runs |
| `compiler`, `cache` | From those to functions that can be called |
"""
