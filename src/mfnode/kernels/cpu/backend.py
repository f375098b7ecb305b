"""A field's compiled loops, as a backend."""

import logging
from functools import cached_property

import torch
from torch import Tensor

from mfnode.dynamics.backend import Backend, Descent, Loop
from mfnode.dynamics.costs import Cost, SquaredError
from mfnode.dynamics.fields import Field, Means, Pullback
from mfnode.dynamics.integrators import Stages
from mfnode.dynamics.measure import Data
from mfnode.dynamics.network import Network
from mfnode.dynamics.ridge import Ridge
from mfnode.kernels.choice import Signature, require_agreement, require_close
from mfnode.kernels.cpu import counters, ridge, terminal
from mfnode.kernels.cpu.calls import Call
from mfnode.kernels.cpu.compiler import Program, program
from mfnode.kernels.cpu.form import Depths, Form
from mfnode.kernels.cpu.plan import Units
from mfnode.kernels.formula import hamiltonian_of

log = logging.getLogger("mfnode")

_LONGEST_CALL = 10**8  # in units of about a nanosecond. Ctrl-C waits for the end of a call


class Compiled(Backend, Loop):
    name = "cpu"
    is_batch_invariant = True
    bounds_its_memory = True

    def __init__(self, form: Form, signature: Signature) -> None:
        self.form, self._signature, self.pair_operations = form, signature, form.plan.operations
        self._terminals: dict[int, tuple[Cost, Program | None]] = {}  # by the cost's id

    def linearise(
        self, t: Tensor, x: Tensor, cloud: Tensor, weight: Tensor | None, zeta: Tensor
    ) -> tuple[Means, Pullback]:
        mass = None if weight is None else weight[:, None]
        layer = Call(self.form, Depths(start=float(t), keep=0), x, zeta, cloud[:, None], mass)

        def pullback(p: Tensor, w: Tensor) -> tuple[Tensor, Tensor]:
            to_x, drift = layer.pullback(p[:, None], w.expand(x.shape[1]))
            return to_x, drift[:, 0]

        nodes, running = layer.states()
        return (nodes[:, 1], running), pullback

    def hamiltonian(
        self, t: Tensor, x: Tensor, points: Tensor, zeta: Tensor, p: Tensor, w: Tensor
    ) -> Tensor | None:
        if self.form.plan.units.places:  # a ridge field finds it from its pullback
            return None
        _, pullback = self._of_hamiltonian.linearise(t, x, points, None, zeta)
        _, to_a = pullback(p, w)
        return to_a[..., 0]

    @cached_property
    def _of_hamiltonian(self) -> "Compiled":
        form, units = self.form, Units(hamiltonian_of(self.form.plan.units.formula))
        return Compiled(Form(units, form.dtype, form.dim, form.params, form.inputs), self._signature)

    def odd_numbers(self, keys: Tensor, ticks: range, components: int, dtype: torch.dtype) -> Tensor:
        return counters.odd_numbers(keys, ticks, components, dtype)

    def loop(self, stages: Stages, particles: int) -> Loop:
        return self

    def forward(
        self, network: Network, theta: Tensor, data: Data, weight: Tensor | None
    ) -> tuple[Tensor, Tensor | float]:
        x, running = self._call(network, theta, data, weight).states()
        return x, 0.0 if running is None else running

    def backward(self, network: Network, theta: Tensor, data: Data, source: Tensor) -> tuple[Tensor, Tensor]:
        to_xi, drift = self._call(network, theta, data).pullback(source[:, 1:], data.weight)
        return to_xi + source[:, 0], drift

    def drift(self, network: Network, theta: Tensor, data: Data) -> Tensor:
        call = self._call(network, theta, data)
        if cost := self._terminal(network.state_cost, theta, data):
            return call.drift(cost, data.weight)
        source = network.state_cost.gradient(call.states()[0], data.zeta, data.weight)
        return call.pullback(source[:, 1:], data.weight)[1]

    def steps_at_once(self, network: Network, theta: Tensor, data: Data) -> int:
        call = self._call(network, theta, data)
        if not self._terminal(network.state_cost, theta, data) or not call.shares_out_systems:
            return 0
        return max(1, _LONGEST_CALL // max(1, call.work))

    def descend(self, network: Network, theta: Tensor, data: Data, descent: Descent) -> Tensor:
        cost = self._terminal(network.state_cost, theta, data)
        assert cost
        return self._call(network, theta, data).descend(cost, data.weight, descent)

    def _call(self, network: Network, theta: Tensor, data: Data, weight: Tensor | None = None) -> Call:
        depths = Depths(network.stages, network.horizon / theta.shape[1])
        return Call(self.form, depths, data.xi, data.zeta, theta, weight)

    def _terminal(self, cost: Cost, theta: Tensor, data: Data) -> Program | None:
        """The cost's gradient as a compiled function, if it can be one."""
        is_path = data.zeta.ndim == 4
        fits = cost.is_by_cells and theta.shape[1] % data.zeta.shape[2] == 0 if is_path else cost.is_terminal
        if not fits:
            return None
        if id(cost) not in self._terminals:
            try:
                self._terminals[id(cost)] = cost, self._compiled(cost)
            except Exception as error:  # a fault in the user's code itself is raised again by autograd
                log.info("The cost is not compiled, and its gradient is left to autograd: %.200s.", error)
                self._terminals[id(cost)] = cost, None
        return self._terminals[id(cost)][1]

    def _compiled(self, cost: Cost) -> Program:
        form, signature = self.form, self._signature
        if type(cost) is SquaredError and signature.targets <= form.dim:
            formula = terminal.squared_error(form.dim, signature.targets)
            return program(form.processor, terminal.write, form.dtype, formula)
        from mfnode.kernels import tracing

        compiled = program(form.processor, terminal.write, form.dtype, tracing.of_cost(cost, signature))
        normal = signature.random(1)
        layers = 2 if cost.is_by_cells else 1
        x, zeta = normal(32, 1, form.dim), normal(32, 1, layers, signature.targets)
        zeta = zeta if cost.is_by_cells else zeta[:, :, 0]
        theta, weight = normal(32, layers, 1, form.params), normal(1)
        call = Call(form, Depths(), x, zeta, theta, None)
        source = cost.gradient(call.states()[0], zeta, weight)
        require_close(call.drift(compiled, weight), call.pullback(source[:, 1:], weight)[1])
        return compiled


def backend(field: Field, signature: Signature) -> Compiled:
    """It raises `NotAFormula`, or whatever the tracer does, if the field cannot be compiled."""

    def compiled(units: Units, params: int, inputs: int) -> Compiled:
        dim = field.dim if isinstance(field, Ridge) else signature.state
        return Compiled(Form(units, signature.dtype, dim, params, inputs), signature)

    if isinstance(field, Ridge) and isinstance(field.activation, str):
        return compiled(ridge.units(field, field.activation), len(field.labels), field.inputs)
    from mfnode.kernels import tracing

    if isinstance(field, Ridge):
        activation = tracing.of_activation(field.act, signature.dtype)
        made = compiled(ridge.units(field, activation), len(field.labels), field.inputs)
    else:
        formula = tracing.of_field(field, signature)
        made = compiled(Units(formula), signature.params, formula.inputs)
    require_agreement(made, field, signature)
    return made
