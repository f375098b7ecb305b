"""A run spec: closed, frozen models that import nothing heavy."""

from mfnode.spec.run import AnySpec, Spec, load_spec

__all__ = ["AnySpec", "Spec", "load_spec"]
