"""Faster means and pullbacks of a field, whose `mean` in torch is their definition.

`choice.accelerated` is the way in. `tracing` turns torch code into a `formula`, from which `cpu` and `gpu`
generate kernels. Each is imported only when it is used.
"""
