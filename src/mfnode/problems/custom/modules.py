"""A `torch.nn.Module` as phi: a particle is one copy of its trainable parameters."""

import inspect
import threading
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from contextvars import ContextVar
from itertools import chain

import torch
from torch import Tensor, nn

from mfnode.errors import Misuse

_BY_COUNT = {1: ("x",), 2: ("t", "x"), 3: ("t", "x", "zeta")}
_substitution_lock = threading.RLock()  # a module holds substitute tensors while it runs
_fixed_tensors: ContextVar[Mapping[str, Tensor] | None] = ContextVar("fixed_tensors", default=None)


def _match_arguments(module: nn.Module) -> tuple[tuple[str, ...], tuple[str, ...]]:
    """Return which of t, x and zeta `module.forward` takes by position, and which by keyword.

    Required arguments are matched by name if they use those names, and otherwise by count, as in torchdiffeq.
    Optional and keyword-only arguments are matched by name.
    """
    parameters = inspect.signature(module.forward).parameters.values()
    required = tuple(
        parameter.name
        for parameter in parameters
        if parameter.default is parameter.empty
        and parameter.kind in (parameter.POSITIONAL_ONLY, parameter.POSITIONAL_OR_KEYWORD)
    )
    if "x" in required and set(required) <= {"t", "x", "zeta"}:
        positional = required
    elif len(required) in _BY_COUNT and (len(required) == 1 or required[0] != "x"):
        positional = _BY_COUNT[len(required)]
    else:
        raise Misuse(f"the module's forward takes {required}. Make it take (x), (t, x) or (t, x, zeta).")
    keywords = tuple(
        parameter.name
        for parameter in parameters
        if parameter.name in ("t", "zeta")
        and parameter.name not in (*required, *positional)
        and parameter.kind in (parameter.POSITIONAL_OR_KEYWORD, parameter.KEYWORD_ONLY)
    )
    return positional, keywords


def _validate_layers(module: nn.Module) -> None:
    if not isinstance(module, nn.Module):
        raise Misuse(f"from_module takes a torch.nn.Module, not {module!r:.60}. Call the class first.")
    for layer in module.modules():
        if isinstance(layer, torch.jit.ScriptModule):
            raise Misuse("from_module does not support TorchScript. Give the module before it is scripted.")
        if layer.training and isinstance(
            layer, nn.modules.batchnorm._BatchNorm | nn.modules.dropout._DropoutNd
        ):
            raise Misuse(
                f"phi sees one sample and draws nothing, so its {type(layer).__name__} cannot be in training "
                "mode. Call .eval() on the module, or remove that layer."
            )
    if any(map(nn.parameter.is_lazy, module.parameters())):
        raise Misuse("the module has uninitialised lazy parameters. Call it once on a batch first.")


@contextmanager
def _substitute_tensors(module: nn.Module, substitutes: Mapping[int, Tensor]) -> Iterator[None]:
    """Replace each parameter and buffer by `substitutes[id(tensor)]`, and then restore every attribute.

    `torch.func.functional_call` does not restore a layer that is registered twice, nor the attributes that a
    forward pass assigns, such as the weight that `weight_norm` computes.
    """
    saved_attributes = [(vars(layer), dict(vars(layer))) for layer in module.modules()]
    try:
        for attributes, original in saved_attributes:
            for registry in ("_parameters", "_buffers"):
                attributes[registry] = {
                    name: substitutes.get(id(tensor)) for name, tensor in original[registry].items()
                }
        yield
    finally:
        for attributes, original in saved_attributes:
            attributes.update(original)
            for name in attributes.keys() - original.keys():
                del attributes[name]


class ModuleField:
    """phi as a call of `module`. `place` is the source location that error messages name."""

    def __init__(self, module: nn.Module, place: str) -> None:
        _validate_layers(module)
        self.module, self.place = module, place
        self._positional, self._keywords = _match_arguments(module)
        with _substitution_lock:
            self.shapes = {
                name: tuple(tensor.shape)
                for name, tensor in module.named_parameters()
                if tensor.requires_grad
            }
        if not self.shapes:
            raise Misuse("the module has no parameter that requires a gradient.")

    def __call__(self, t: Tensor, x: Tensor, a: Mapping[str, Tensor], zeta: Tensor) -> Tensor:
        """The module is called as it would be in torch: on a batch, here of one sample."""
        point = {"t": t, "x": x, "zeta": zeta}
        inputs = {name: t if name == "t" else point[name][None] for name in self._positional + self._keywords}
        with _substitution_lock:
            tensors = dict(chain(self.module.named_parameters(), self.module.named_buffers()))
            fixed = tensors | dict(_fixed_tensors.get() or {})
            substitutes = {
                id(tensor): a[name] if name in a else _copy_like(fixed[name], x)
                for name, tensor in tensors.items()
            }
            positional = [inputs.pop(name) for name in self._positional]
            with _substitute_tensors(self.module, substitutes):
                velocity = self.module(*positional, **inputs)
        is_batch = isinstance(velocity, Tensor) and velocity.ndim == 2 and len(velocity) == 1
        return velocity[0] if is_batch else velocity

    def copy_fixed_tensors(self) -> nn.Module:
        """Return a module whose buffers are copies of the frozen parameters and the buffers, under their names."""
        container = nn.Module()
        with _substitution_lock:
            for name, tensor in chain(self.module.named_parameters(), self.module.named_buffers()):
                if name in self.shapes:
                    continue
                *path, attribute = name.split(".")
                parent = container
                for child_name in path:
                    if child_name not in parent._modules:
                        parent.add_module(child_name, nn.Module())
                    parent = parent.get_submodule(child_name)
                transient_names = self.module.get_submodule(".".join(path))._non_persistent_buffers_set
                parent.register_buffer(attribute, tensor.detach().clone(), attribute not in transient_names)
        return container


def _copy_like(tensor: Tensor, x: Tensor) -> Tensor:
    return tensor.detach().to(x.device, x.dtype if tensor.is_floating_point() else tensor.dtype, copy=True)


class PhiWithBuffers:
    """Call `phi`, which wraps a `ModuleField`, with the buffers of `container` as the module's fixed tensors."""

    def __init__(self, phi: Callable[..., Tensor], container: nn.Module) -> None:
        self.__wrapped__, self.container = phi, container

    def __call__(self, *arguments: Tensor) -> Tensor:
        token = _fixed_tensors.set(dict(self.container.named_buffers()))
        try:
            return self.__wrapped__(*arguments)
        finally:
            _fixed_tensors.reset(token)
