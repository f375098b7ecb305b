"""Find the `Formula` of a torch function, by running it and autograd once and following every number.

Each tensor that depends on the arguments has a shadow, which holds the node of each entry. Shadows belong
to storages, so views and writes in place need no care. Whatever has no shadow is a constant.
"""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor
from torch._decomp import decomposition_table
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_flatten, tree_leaves, tree_unflatten

from mfnode.dynamics.costs import Cost
from mfnode.dynamics.fields import Field
from mfnode.kernels.choice import Signature
from mfnode.kernels.formula import MOST_NODES, OPERATIONS, Formula, Graph, NotAFormula
from mfnode.kernels.integers import IntegerBounds
from mfnode.kernels.rewrites import COPIES, LINEAR, REWRITES, SHAPED_LIKE


class _Tracer(TorchDispatchMode):
    def __init__(self, dtype: torch.dtype) -> None:
        super().__init__()
        self.graph, self._dtype = Graph(), dtype
        self._integers = IntegerBounds(self.graph)
        self._shadows: dict[int, tuple[Tensor, Tensor]] = {}  # a tensor is kept, so its address stays its own

    @classmethod
    def _should_skip_dynamo(cls) -> bool:
        return False  # True imports torch's compiler, which takes a second

    def _varies(self, value: Any) -> bool:
        return isinstance(value, Tensor) and value.untyped_storage().data_ptr() in self._shadows

    def _shadow(self, tensor: Tensor) -> Tensor:
        whole, _ = self._shadows[tensor.untyped_storage().data_ptr()]
        return whole.as_strided(tensor.shape, tensor.stride(), tensor.storage_offset())

    def nodes(self, value: Any, like: Tensor | None = None) -> list[int]:
        """Of each entry of a tensor or a number, after broadcasting to the shape of `like`."""
        varies = self._varies(value)
        entries = self._shadow(value) if varies else torch.as_tensor(value, dtype=torch.float64)
        flat = (entries if like is None else entries.expand_as(like)).flatten().tolist()
        return flat if varies else list(map(self.graph.constant, flat))

    def assign(self, tensor: Tensor, nodes: list[int]) -> Tensor:
        if tensor.is_complex() or (tensor.is_floating_point() and tensor.dtype != self._dtype):
            raise NotAFormula(f"it computes in {tensor.dtype}")
        if not tensor.is_floating_point():
            self._integers.require_exact(nodes, tensor.dtype)
        if nodes and not self._varies(tensor):
            whole = tensor.new_empty(0).set_(storage := tensor.untyped_storage())
            before = [self.graph.zero] * len(nodes) if len(whole) == len(nodes) else self.nodes(whole)
            self._shadows[storage.data_ptr()] = torch.tensor(before), whole
        if nodes:
            self._shadow(tensor).copy_(torch.tensor(nodes).view(tensor.shape))
        return tensor

    def __torch_dispatch__(self, operation: Any, _: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs, name = kwargs or {}, operation.overloadpacket.__name__
        tensors = [leaf for leaf in tree_leaves((args, kwargs)) if isinstance(leaf, Tensor)]
        is_view = operation.is_view or torch.Tag.inplace_view in operation.tags or name == "_unsafe_view"
        if name in SHAPED_LIKE or not any(map(self._varies, tensors)):
            return operation(*args, **kwargs)
        if is_view:  # some, such as `to` and `reshape`, copy when they must
            result = operation(*args, **kwargs)
            shared = all(self._varies(leaf) or not leaf.numel() for leaf in tree_leaves(result))
            return result if shared else self._rewritten(operation, args, kwargs)
        if max(tensor.numel() for tensor in tensors) > MOST_NODES:
            raise NotAFormula(f"it has a tensor of more than {MOST_NODES:,} numbers")
        if operation._schema.is_mutable:
            with self:
                new = getattr(torch.ops.aten, name.removesuffix("_"))(*args, **kwargs)
            nodes = self._copied(new, args[0])
            return self.assign(args[0].copy_(new), nodes)
        if isinstance(result := operation(*args, **kwargs), Tensor):
            return self.assign(result, self._result(operation, args, kwargs, result))
        return self._rewritten(operation, args, kwargs)

    def _result(self, operation: Any, args: Any, kwargs: Any, result: Tensor) -> list[int]:
        name = operation.overloadpacket.__name__
        if name in COPIES:
            return self._copied(args[COPIES[name]], result)
        if name in LINEAR:
            return self._linear(operation, args, kwargs)
        with self:
            rewritten = REWRITES[name](*args, **kwargs) if name in REWRITES else NotImplemented
        if rewritten is not NotImplemented:
            return self.nodes(rewritten)
        if OPERATIONS.get(name) != len(args) or kwargs:
            return self.nodes(self._rewritten(operation, args, kwargs))
        if (name, result.dtype) == ("add", torch.bool) or (name == "div" and not result.is_floating_point()):
            raise NotAFormula(f"it uses {name} in {result.dtype}")
        if len(args) == 2:
            self._require_exact_operands(args)
        operands = zip(*(self.nodes(value, result) for value in args), strict=True)
        nodes = [self.graph.node(name, *each) for each in operands]
        if name in ("neg", "mul") and not result.is_floating_point() and result.dtype != torch.bool:
            return list(map(self._remove_negative_zero, nodes))
        return nodes

    def _require_exact_operands(self, operands: tuple) -> None:
        """torch converts both `operands` to a common dtype. If that is not the formula's, it must change neither."""
        dtype = torch.result_type(*operands)
        if dtype == self._dtype:
            return
        for operand in operands:
            if not dtype.is_floating_point:
                self._integers.require_exact(self.nodes(operand), dtype)
            elif self._varies(operand):
                if dtype.itemsize < 4 or operand.is_floating_point():
                    raise NotAFormula(f"it computes in {dtype}")
            else:
                exact = torch.as_tensor(operand, dtype=torch.float64)
                if any(not torch.equal(exact.to(narrow).double(), exact) for narrow in (dtype, self._dtype)):
                    raise NotAFormula(f"it computes in {dtype}")

    def _remove_negative_zero(self, node: int) -> int:
        """The integer 0 has no sign, which a division by it would show."""
        graph = self.graph
        return graph.node("where", graph.node("eq", node, graph.zero), graph.zero, node)

    def _rewritten(self, operation: Any, args: Any, kwargs: Any) -> Any:
        with self:
            result = decomposition_table.get(operation, operation.decompose)(*args, **kwargs)
        if result is NotImplemented:
            raise NotAFormula(f"it uses {operation.overloadpacket.__name__}")
        return result

    def _copied(self, source: Tensor, result: Tensor) -> list[int]:
        nodes = self.nodes(source, result)
        if result.dtype == torch.bool != source.dtype:
            return [self.graph.node("ne", node, self.graph.zero) for node in nodes]
        if source.is_floating_point() and not result.is_floating_point():
            raise NotAFormula(f"it converts to {result.dtype}")
        return nodes

    def _linear(self, operation: Any, args: Any, kwargs: Any) -> list[int]:
        leaves, form = tree_flatten(args)
        first, nodes, entries = len(tree_leaves(args[0])), [], []
        for at, leaf in enumerate(leaves):
            if isinstance(leaf, Tensor) and (at < first or leaf.is_floating_point()):
                nodes += self.nodes(leaf)
                leaves[at] = torch.zeros(leaf.shape, dtype=torch.float64)
                entries += leaves[at].view(-1).unbind()
            elif self._varies(leaf):
                raise NotAFormula("it indexes by a value")
        args, kwargs = tree_unflatten(leaves, form), {k: v for k, v in kwargs.items() if "dtype" not in k}
        offset = operation(*args, **kwargs).flatten().clone()
        sums = self.nodes(offset)
        for node, entry in zip(nodes, entries, strict=True):
            entry.fill_(1)
            slopes = operation(*args, **kwargs).flatten() - offset
            entry.fill_(0)
            for j in slopes.nonzero().flatten().tolist():
                term = self.graph.node("mul", self.graph.constant(slopes[j].item()), node)
                sums[j] = self.graph.node("add", sums[j], term)
        return sums


def trace(function: Callable[..., Tensor], t: Tensor, x: Tensor, a: Tensor, zeta: Tensor) -> Formula:
    """`function(t, x, a, zeta)` returns a vector, and the kernels' z is a state of that length, then zeta."""
    t, x, a, zeta = (
        tensor.detach().clone(memory_format=torch.contiguous_format) for tensor in (t, x, a, zeta)
    )
    tracer, p = _Tracer(x.dtype), torch.ones_like(function(t, x, a, zeta))
    for tensor, name, first in ((t, "t", 0), (x, "z", 0), (a, "a", 0), (zeta, "z", len(p)), (p, "p", 0)):
        tracer.assign(tensor, [tracer.graph.node(name, first + m) for m in range(tensor.numel())])
    with tracer, torch.enable_grad():
        values = function(t, x.requires_grad_(), a.requires_grad_(), zeta)
        gradients = torch.autograd.grad((values * p).sum(), (x, a), materialize_grads=True)
    return tracer.graph.formula(*map(tracer.nodes, (values, *gradients)))


def of_field(field: Field, signature: Signature) -> Formula:
    """A running cost is one more value, and then z and p have one more state component."""
    normal = signature._replace(device=torch.device("cpu")).random()
    point = normal().abs(), normal(signature.state), normal(signature.params), normal(signature.targets)
    return trace(field.at, *point)


def of_cost(cost: Cost, signature: Signature) -> Formula:
    """Of `Cost.at`, with zeta in the place of the particle."""
    normal = signature._replace(device=torch.device("cpu")).random()
    point = normal(), normal(signature.state), normal(signature.targets), normal(0)
    return trace(lambda t, x, zeta, _: cost.at(x, zeta.detach())[None], *point)


def of_activation(act: Callable[[Tensor], Tensor], dtype: torch.dtype) -> Formula:
    """A formula in the one number ("z", 0)."""
    x = torch.full((1,), 0.6, dtype=dtype)
    return trace(lambda t, x, a, zeta: act(x), x[0], x, x[:0], x[:0])
