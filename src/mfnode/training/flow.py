"""`mfnode.flow`: a trained or fresh network as a `torch.nn.Module`."""

import inspect
from collections.abc import Mapping
from dataclasses import replace
from numbers import Integral
from pathlib import Path
from typing import Any

import numpy as np
import torch
import xarray as xr
from torch import Tensor, nn

from mfnode.dynamics import differentiable
from mfnode.dynamics.costs import SquaredError
from mfnode.dynamics.dependence import reads_zeta
from mfnode.dynamics.model import Model
from mfnode.dynamics.network import Network
from mfnode.dynamics.pointwise import Pointwise
from mfnode.dynamics.snapshot import Snapshot
from mfnode.dynamics.user_function import UserFunction, copy_if_inference
from mfnode.errors import UserError
from mfnode.kernels.choice import accelerated
from mfnode.problems.custom.model import Problem
from mfnode.problems.custom.modules import ModuleField, PhiWithBuffers
from mfnode.spec import AnySpec, Spec, load_spec
from mfnode.spec.merging import merge
from mfnode.spec.section import is_code
from mfnode.spec.yaml_io import read_yaml
from mfnode.store import validation
from mfnode.store.datasets import open_result
from mfnode.torch_state import standard_torch_state
from mfnode.training import stored
from mfnode.training.build import Built, list_probes
from mfnode.training.trainer import Trainer
from mfnode.userfiles import blaming_their_line


class Flow(nn.Module):
    """The map from X_0 to X_T of (5). Its one parameter is `theta` [t, particle, param].

    Attributes:
        dim: d, the size of a state.
        labels: the name of each entry along the last axis of `theta`.
        mass: the weights [t, particle] of an optimum's points, or None.
        fixed: for `Problem.from_module`, copies of the module's frozen parameters and buffers, all as buffers.
    """

    mass: Tensor | None

    def __init__(self, built: Built, theta: Tensor, mass: Tensor | None = None) -> None:
        super().__init__()
        spec, field, targets = built.spec, built.model.field, built.shape.targets
        self.dim, self.labels = built.shape.state, built.model.labels
        self.theta = nn.Parameter(theta.detach().clone(memory_format=torch.contiguous_format))
        self.register_buffer("mass", mass)
        if isinstance(field, Pointwise):
            field = replace(field, f=None)  # X does not depend on the running cost
            if isinstance(module_field := inspect.unwrap(field.phi), ModuleField):
                self.fixed = module_field.copy_fixed_tensors().to(theta.device)
                field = replace(field, phi=UserFunction(PhiWithBuffers(field.phi, self.fixed)))
        cells = spec.network.layers
        self._zeta_shape = (cells, targets // cells) if spec.problem.predicts == "paths" else (targets,)
        self._field, self._kernels = field, spec.compute.kernels
        self._particle = theta.detach()[:1, :1].to("cpu", built.dtype, copy=True)
        self.network = built.network
        model = Model(field, SquaredError(), self.labels)
        self._use_snapshot(Snapshot.take(list_probes(model, built.shape, built.dtype)))

    def _use_snapshot(self, snapshot: Snapshot) -> None:
        """Rebuild all that depends on the values that phi reads."""
        self.network = replace(
            self.network, field=accelerated(self._field, self._kernels, snapshot.change_count)
        )
        self._reads_zeta = reads_zeta(self._field, self._particle, self.dim, self._zeta_shape[-1])
        self._snapshot = snapshot

    @property
    def nodes(self) -> Tensor:
        """The depth t of each entry of a trajectory."""
        count = len(self.theta) + 1
        return torch.linspace(0, self.network.horizon, count, dtype=torch.float64, device="cpu").to(
            self.theta
        )

    def forward(self, x: Tensor, zeta: Tensor | None = None) -> Tensor:
        """X_T for states x [..., d]. Give zeta too if phi reads it."""
        nodes, _, batch = self._swept(x, zeta)
        return nodes[-1].clone(memory_format=torch.contiguous_format).view(*batch, self.dim)

    def trajectory(self, x: Tensor, zeta: Tensor | None = None) -> Tensor:
        """X at each of `nodes`: [layers + 1, ..., d]."""
        nodes, _, batch = self._swept(x, zeta)
        return nodes.clone(memory_format=torch.contiguous_format).view(len(nodes), *batch, self.dim)

    def read_out(self, x: Tensor, zeta: Tensor | None = None) -> Tensor:
        """What the problem predicts: values, the probability of each class, or a path over the cells."""
        nodes, zeta, batch = self._swept(x, zeta)
        with standard_torch_state(keep_grad_mode=True):
            predicted = self.network.state_cost.read_out(nodes[None], zeta[None])[0]
        return predicted.contiguous().view(*batch, *predicted.shape[1:])

    def extra_repr(self) -> str:
        layers, particles, params = self.theta.shape
        return (
            f"dim={self.dim}, layers={layers}, particles={particles}, params={params}, "
            f"horizon={self.network.horizon:g}, integrator={self.network.integrator}"
        )

    def _swept(self, x: Any, zeta: Any) -> tuple[Tensor, Tensor, torch.Size]:
        """The nodes and zeta with one axis of samples, and the axes that it stands for."""
        with standard_torch_state(keep_grad_mode=True), blaming_their_line():
            x = self._tensor(x)
            if x.shape[-1:] != (self.dim,):
                raise UserError(
                    f"x has shape {list(x.shape)}, and this flow takes states [..., {self.dim}]. Give them as the "
                    "network sees them, like a run's `xi`, with any extra states."
                )
            network = self._refresh_network()
            x, batch = x.to(torch.promote_types(x.dtype, self.theta.dtype)), x.shape[:-1]
            zeta = self._zeta_for(x, zeta).reshape(-1, *self._zeta_shape)
            mass = None if self.mass is None else self.mass.to(x.dtype)
            theta, xi = copy_if_inference(self.theta).to(x.dtype), x.reshape(-1, self.dim)
            return differentiable.trajectory(network, theta, xi, zeta, mass, self._snapshot), zeta, batch

    def _refresh_network(self) -> Network:
        """Return the network, for the values that phi reads now."""
        if not self._snapshot.probes:
            return self.network
        if self.theta.is_meta or torch._C._are_functorch_transforms_active():
            return replace(self.network, field=self._field)  # the tensors have no values to compare
        with standard_torch_state():
            if (snapshot := self._snapshot.refresh()) is not self._snapshot:
                self._use_snapshot(snapshot)
        return self.network

    def _zeta_for(self, x: Tensor, zeta: Any) -> Tensor:
        expected = (*x.shape[:-1], *self._zeta_shape)
        if zeta is None:
            if self._reads_zeta:
                raise UserError(
                    f"this problem's phi reads zeta. Give it after x, with shape {list(expected)}."
                )
            return x.new_zeros(expected)
        zeta = self._tensor(zeta).to(x.dtype)
        if zeta.ndim <= 1 and not self._reads_zeta:
            raise UserError(
                "the second argument is zeta, which this problem's phi does not read, so leave it out. A flow "
                "takes no time grid: `trajectory(x)` gives X at each depth in `nodes`."
            )
        if zeta.shape not in (expected, self._zeta_shape):
            raise UserError(f"zeta has shape {list(zeta.shape)}. For this x, give {list(expected)}.")
        return zeta.expand(expected)

    def _tensor(self, values: Any) -> Tensor:
        """Arrays and lists are copied to the flow's device and dtype."""
        if not isinstance(values, Tensor):
            return self.theta.new_tensor(np.ascontiguousarray(values))
        if values.device != self.theta.device:
            raise UserError(
                f"an input is on {values.device}, and the flow on {self.theta.device}. Move one with .to()."
            )
        if values.is_complex():
            raise UserError(f"an input has dtype {values.dtype}. Give real numbers.")
        return copy_if_inference(values)


def _as_spec(given: AnySpec | Problem) -> Spec:
    if isinstance(given, Problem):
        return load_spec({"problem": given})
    if _names_code(given):
        return load_spec({"problem": {"kind": "custom", "factory": str(given)}})
    return load_spec(given)


def _names_code(given: object) -> bool:
    return isinstance(given, str | Path) and (is_code(str(given)) or str(given).endswith(".py"))


def _require_among(name: str, index: int, held: range) -> None:
    if isinstance(index, bool) or not isinstance(index, Integral) or index not in held:
        raise UserError(f"{name}: there is no {name} {index}. They go from {held[0]} to {held[-1]}.")


def _fresh(spec: Spec, replicate: int, block: int) -> Flow:
    _require_among("replicate", replicate, range(spec.replicates))
    trainer = Trainer(spec, replicates=range(replicate, replicate + 1), device=torch.device("cpu"))
    return _of_trainer(trainer, replicate, block)


def _of_trainer(trainer: Trainer, replicate: int | None, block: int) -> Flow:
    replicate = trainer.replicates[0] if replicate is None else replicate
    blocks = trainer.spec.network.blocks
    _require_among("replicate", replicate, trainer.replicates)
    _require_among("block", block, range(blocks))
    return Flow(trainer.built, trainer.state.theta[trainer.replicates.index(replicate) * blocks + block])


def _of_run(one: xr.Dataset, spec: AnySpec | Problem | None) -> Flow:
    if spec is not None:
        _require_same_network(one, spec)
    built = stored.model_of(one, None if spec is None else _as_spec(spec))
    return Flow(built, *stored.read_particles(one, built))


def _require_same_network(run: xr.Dataset, spec: AnySpec | Problem) -> None:
    """Reject a `spec` that sets a key of the network to another value than `run` has."""
    if isinstance(spec, Problem) or _names_code(spec):
        return
    parsed, run_spec = load_spec(spec), validation.read_spec(run)
    written = read_yaml(spec) if isinstance(spec, str | Path) else spec
    values = written.plain() if isinstance(written, Spec) else merge({}, written)
    keys = [("network", key) for key in values.get("network") or {}]
    keys += [("compute", key) for key in values.get("compute") or {} if key == "dtype"]
    for section, key in keys:
        requested, actual = getattr(getattr(parsed, section), key), run_spec[section].get(key)
        if actual is not None and requested != actual:
            remedy = "convert the flow with .to()" if key == "dtype" else "train a run that has it"
            raise UserError(
                f"{section}.{key}: the spec has {requested}, and the run was trained with {actual}. The spec only "
                f"supplies the run's code, so remove that key, or {remedy}."
            )


def flow(
    source: xr.Dataset | Trainer | AnySpec | Problem,
    spec: AnySpec | Problem | None = None,
    *,
    replicate: int | None = None,
    s: float | None = None,
    block: int | None = None,
) -> Flow:
    """A network as a `torch.nn.Module` from x [..., d] to X_T, with its own copy of the particles.

    Args:
        source: a run, an optimum or a fitted model, as a file or a dataset, whole or sliced; a `Trainer`; or, for
            the network that training would start from, a spec or a `Problem`.
        spec: for a run of your own code, its spec, its `Problem` or `file.py:name`. A result file never starts code.
        replicate: default, the first that the source holds.
        s: a stored training time. Default: the last.
        block: default, the first that the source holds.
    """
    if not isinstance(source, Trainer | Problem | Spec | Mapping | str | Path):
        raise UserError(
            f"flow takes a run file, a dataset, a Trainer, a spec or a Problem, not a {type(source).__name__}."
        )
    if isinstance(source, xr.Dataset):
        return _of_run(stored.one_network(open_result(source), replicate, s, block), spec)
    if (
        isinstance(source, str | Path)
        and Path(source).suffix not in (".yaml", ".yml")
        and not _names_code(source)
    ):
        with open_result(source) as run:
            return _of_run(stored.one_network(run, replicate, s, block), spec)
    if s is not None or spec is not None:
        raise UserError(
            "`s` and `spec` are for a stored run. Leave them out, or give a run as the first argument."
        )
    if isinstance(source, Trainer):
        return _of_trainer(source, replicate, 0 if block is None else block)
    return _fresh(_as_spec(source), 0 if replicate is None else replicate, 0 if block is None else block)
