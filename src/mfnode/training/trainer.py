"""The one training loop, in memory. Runs, references and fits all step it."""

import copy
import logging
from dataclasses import replace
from numbers import Real
from typing import Any

import numpy as np
import torch
from torch import Tensor

from mfnode.dynamics.langevin import Langevin
from mfnode.dynamics.measure import Data
from mfnode.dynamics.schemes import State
from mfnode.errors import Diverged, UserError, within
from mfnode.spec import AnySpec, Spec, load_spec
from mfnode.spec.held import held
from mfnode.torch_state import isolate_torch_state
from mfnode.training import starts
from mfnode.training.build import Built, build
from mfnode.training.devices import choose_device
from mfnode.training.divergence import check_depth_stability, diagnose_depth
from mfnode.training.sample import in_memory
from mfnode.userfiles import blaming_their_line

log = logging.getLogger("mfnode")
_CHECK_EVERY = 64  # steps between checks for divergence on a CPU. A GPU is asked once in each call of `step`.


def _parse_device(device: torch.device | str) -> torch.device:
    try:
        parsed = torch.device(device)
        torch.empty(0, device=parsed)
    except (RuntimeError, TypeError, AssertionError, ImportError):
        raise UserError(
            f"device: torch cannot use {device!r} here. Give 'cpu', or a GPU that torch lists."
        ) from None
    return parsed


def _validate_arguments(built: Built, replicates: range, data: Data | None) -> None:
    count, shape = built.spec.replicates, built.shape
    is_range = isinstance(replicates, range) and replicates.step == 1
    if not is_range or not 0 <= replicates.start < replicates.stop <= count:
        raise UserError(
            f"replicates must be a range of consecutive indices within range({count}), not {replicates!r:.60}. "
            "For more replicates, raise `replicates` in the spec."
        )
    if data is None:
        return
    if not isinstance(data, Data):
        raise UserError(f"data must be an mfnode.dynamics.measure.Data, not a {type(data).__name__}.")
    leading = (len(replicates), data.weight.numel())
    actual = data.xi.shape, data.zeta.shape[:2], data.zeta.shape[2:].numel(), data.weight.ndim
    if actual != ((*leading, shape.state), leading, shape.targets, 1):
        raise UserError(
            f"data must have xi [{len(replicates)}, sample, {shape.state}], zeta [{len(replicates)}, sample, "
            f"{shape.targets}] and weight [sample], not {[list(t.shape) for t in (data.xi, data.zeta, data.weight)]}."
        )


@isolate_torch_state
class Trainer:
    """The particle system (19) of a spec, to be stepped, read and changed. It gives the bits of `mfnode.train`.

    `theta`, `drift` and `cost` are laid out as in a run file. `state` and `costs` have a row for each system:
    a replicate's blocks are consecutive rows.

    Args:
        spec: a run spec, as a mapping or a YAML file.
        replicates: those to train, as a `range` of consecutive indices. Default: all.
        data: their training samples, in place of the spec's.
        device: in place of `compute.device`.
    """

    def __init__(
        self,
        spec: AnySpec | Built,
        replicates: range | None = None,
        data: Data | None = None,
        device: torch.device | str | None = None,
    ) -> None:
        built = spec if isinstance(spec, Built) else build(load_spec(spec))
        self.built, self.spec = built.refresh(), built.spec
        self.replicates = range(self.spec.replicates) if replicates is None else replicates
        if built is not spec:
            built.shape.require_fit(self.spec)
            _validate_arguments(built, self.replicates, data)
        self.device = choose_device(self.spec) if device is None else _parse_device(device)
        with blaming_their_line():
            self._data = (data or in_memory(built, self.replicates)).to(self.device, built.dtype)
        start, self.time_before, self.noise_stream = starts.initial_state(
            built, self.replicates, self._data.xi
        )
        self.langevin = self._build_langevin()
        self.steps = len(self.langevin.edges) - 1  # to `training.time`
        self.is_edited = (
            self.built is not built
        )  # whether its particles, sigma or functions have been changed
        self._scale = float(start.theta.abs().amax())
        self._first_start = start.theta[:1].clone()  # of the first system, to diagnose a divergence
        self._sigma: float | None = None
        self._state, self.taken = start, 0
        self._lent: Tensor | None = None  # what `theta` last handed out
        self._advance: Any = None
        if built is not spec:
            with blaming_their_line():
                check_depth_stability(self.built, start.theta, self.langevin.data, is_start=True)

    def _build_langevin(self) -> Langevin:
        return self.built.langevin(self.replicates, self._data, self.time_before, self.noise_stream)

    def _refresh_functions(self) -> None:
        """Rebuild the dynamics if a value that the user's functions read has changed since the last call."""
        if (built := self.built.refresh()) is not self.built:
            self.built, self.is_edited, self._advance = built, True, None
            self.langevin = replace(self._build_langevin(), edges=self.langevin.edges)

    def __repr__(self) -> str:
        return f"<Trainer at s = {self.s:g}, with theta {list(self.theta.shape)}>"

    def __copy__(self) -> "Trainer":
        """A fork, which will see the same noise. It shares the model and the data, which no step changes."""
        state, fork = self.state, object.__new__(type(self))
        vars(fork).update(vars(self))
        fork.move_to(copy.deepcopy(state), self.taken)
        return fork

    def __deepcopy__(self, memo: dict) -> "Trainer":
        return copy.copy(self)

    def __getstate__(self) -> dict[str, Any]:
        """The model and its kernels are left out, and are rebuilt from the spec."""
        self._refresh_functions()
        state = self.state
        built, langevin, spec = self.built, self.langevin, self.spec
        rebuilt = dict.fromkeys(("built", "langevin", "spec", "_lent", "_advance"))
        attributes = vars(self) | rebuilt | {"_state": state}
        return {
            "attributes": attributes,
            "spec": spec.plain(),
            "objects": {key: held(token, key) for key, token in spec.objects.items() if key != "init.from"},
            "shape": built.shape,
            "edges": langevin.edges,
            "change_count": built.snapshot.change_count,
            "records": built.snapshot.records,
        }

    def __setstate__(self, pickled: dict[str, Any]) -> None:
        vars(self).update(pickled["attributes"])
        self.spec = Spec.parse(pickled["spec"]).changed(pickled["objects"])
        built = build(self.spec, pickled["shape"])
        self.built = replace(built, snapshot=replace(built.snapshot, change_count=pickled["change_count"]))
        if built.snapshot.records != pickled["records"]:
            log.warning("Your functions compute other values than when this Trainer was pickled.")
            self.is_edited = True
        self.langevin = replace(self._build_langevin(), edges=pickled["edges"])

    @property
    def s(self) -> float:
        """The training time so far."""
        edges = self.langevin.edges
        return float(f"{(edges[self.taken] - edges[0]) * self.langevin.tick:.12g}")

    @property
    def theta(self) -> Tensor:
        """The particles, [replicate, t, particle, param]. Assign to it, or change it in place before the next step."""
        if self._lent is None:
            self._lent = starts.as_clouds(self._state.theta, self.spec.network.blocks).clone()
        return self._lent

    @theta.setter
    def theta(self, values: Any) -> None:
        from mfnode.store.starts import broadcast_particles

        theta = self.theta
        with within("theta"):
            array = broadcast_particles(values, tuple(theta.shape), self.built.model.labels)
        self._lent = torch.from_numpy(array.copy()).to(theta)

    @property
    def sigma(self) -> float:
        """The noise level of the next step. Setting it replaces the spec's, and any annealing, from then on."""
        if self._sigma is not None:
            return self._sigma
        return float(self.spec.training.sigma_at(self.langevin.edges[self.taken]))

    @sigma.setter
    def sigma(self, value: float) -> None:
        is_number = isinstance(value, Real) or getattr(value, "shape", None) in ((), (1,))
        if not is_number or not 0 <= value < np.inf:
            raise UserError(f"sigma must be a number from 0 up, not {value!r}.")
        self._sigma, self.is_edited = float(value), True

    @property
    def state(self) -> State:
        """With any change that was made to `theta`."""
        if self._lent is not None:
            lent, theta = self._lent, starts.as_systems(self._lent.detach(), self.spec.network.blocks)
            if not torch.equal(theta, self._state.theta):
                self.move_to(self._state._replace(theta=theta.clone()), self.taken)
                self._scale = max(self._scale, float(theta.abs().amax()))
                self._lent, self.is_edited = lent, True
        return self._state

    @property
    def kernels(self) -> str:
        """What computes the drift: torch, cpu or triton."""
        self._refresh_functions()
        return self.langevin.kernels

    def move_to(self, state: State, taken: int) -> None:
        """Carry on from `state`, as if it had been reached in `taken` steps."""
        self._state, self.taken = state, taken
        self._lent = self._advance = None

    def step(self, count: int = 1) -> None:
        """Take `count` steps, past `training.time` if need be. It raises `Diverged` if the particles blow up."""
        if not isinstance(count, int | np.integer) or count < 0:
            raise UserError(f"the count of steps must be a whole number from 0 up, not {count!r}.")
        self._refresh_functions()
        state, last = self.state, self.taken + count
        while self.taken < last:
            leg = self._next_leg(last - self.taken)
            advance, self._advance = self._advance, None  # after an interrupt it is made again
            with blaming_their_line():
                reached = advance(leg)
            try:
                self.langevin.check(reached, self._scale, state, self.taken, self.taken + leg)
            except Diverged as error:
                raise self.explain_divergence(error) from None
            self.move_to(state := reached, self.taken + leg)
            self._advance = advance

    def explain_divergence(self, error: Diverged) -> Diverged:
        """Return `error`, which blames the training step, or one that names the layers if they are unstable."""
        _, advice = diagnose_depth(self.built, self._first_start, self.langevin.data)
        if advice:
            return Diverged(f"training diverged, because {advice}")
        _, advice = diagnose_depth(self.built, self._state.theta, self.langevin.data)
        return Diverged(f"{error} If that does not help: by step {self.taken}, {advice}") if advice else error

    def _next_leg(self, most: int) -> int:
        """Make ready for some steps at one sigma, and say how many."""
        training, langevin = self.spec.training, self.langevin
        if self.taken == len(langevin.edges) - 1:
            further = training.edges(before=langevin.edges[-1] * training.tick)
            langevin = replace(langevin, edges=np.concatenate([langevin.edges, further[1:]]))
        if (sigma := self.sigma) != langevin.scheme.sigma:
            langevin = replace(langevin, scheme=replace(langevin.scheme, sigma=sigma))
        if langevin is not self.langevin or self._advance is None:
            self.langevin, self._advance = langevin, langevin.stepper(self._state, self.taken)
        leg = min(
            most, len(langevin.edges) - 1 - self.taken, _CHECK_EVERY if self.device.type == "cpu" else most
        )
        if training.anneals and self._sigma is None:
            return int(
                (training.sigma_at(langevin.edges[self.taken : self.taken + leg]) == sigma).cumprod().sum()
            )
        return leg

    def drift(self) -> Tensor:
        """grad_a h of (12) at each particle, on all the training samples. It lacks the prior's pull."""
        self._refresh_functions()
        langevin = self.langevin
        drift = langevin.batches.map(langevin.network.drift, self.state.theta, langevin.data)
        return starts.as_clouds(drift, self.spec.network.blocks)

    def cost(self, holdout: bool = False) -> Tensor:
        """J without the entropy, on the training or the held-out data: [replicate], or [replicate, block]."""
        if holdout and not self.built.shape.holdout(self.spec):
            raise UserError("this spec holds no data out. Raise data.holdout.")
        data = self.placed(in_memory(self.built, self.replicates, "holdout")) if holdout else None
        return self.costs(data).unflatten(0, (len(self.replicates), -1)).squeeze(1)

    def placed(self, data: Data) -> Data:
        """Each replicate's samples, for each of its systems, on the device and in the dtype of training."""
        return data.to(self.device, self.built.dtype).repeated(self.spec.network.blocks)

    def costs(self, data: Data | None = None) -> Tensor:
        """Each system's J without the entropy, on its training samples or on others that are `placed`."""
        self._refresh_functions()
        langevin = self.langevin
        return langevin.batches.map(langevin.network.cost, self.state.theta, data or langevin.data)
