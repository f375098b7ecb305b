"""Step a `Trainer` to its end, keeping checkpoints and resume points in a slice."""

import logging
import time
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch import Tensor

from mfnode.dynamics.gpu import download
from mfnode.dynamics.measure import Data
from mfnode.errors import Diverged, UserError
from mfnode.spec.training import rounded
from mfnode.store.slices import Arrays, Slice
from mfnode.torch_state import caller_torch_state
from mfnode.training import starts
from mfnode.training.devices import name_of
from mfnode.training.divergence import check_depth_stability, headroom, require_sound_cost
from mfnode.training.trainer import Trainer

log = logging.getLogger("mfnode")
_LEG_SECONDS = 0.1


Callback = Callable[[Trainer], object]


def _is_true(answer: Any) -> bool:
    """True itself, or an array of nothing else. A callback that happens to return a number does not stop a run."""
    if isinstance(answer, Tensor | np.ndarray | np.bool_):
        return str(answer.dtype).endswith("bool") and bool(answer.all())
    return answer is True


@dataclass(frozen=True)
class Watch:
    """Those who follow a run."""

    guard: Callable[[], None]  # raises if the run's sources have changed
    on_steps: Callable[[int], object] = lambda steps: None  # counted once for each replicate
    on_cost: Callable[[float], object] = lambda cost: None
    callback: Callback | None = None  # stops the run by returning True


@dataclass
class Recorder:
    trainer: Trainer
    holdout: Data | None  # as the trainer has `placed` it
    slice: Slice
    watch: Watch

    def __post_init__(self) -> None:
        self.spec = self.trainer.spec
        self.checkpoints: list[int] = self.spec.training.checkpoints(self.trainer.steps).tolist()
        self._headroom = headroom(self.trainer.built, self.trainer.state).numpy()  # before any resuming
        self._in_transit: tuple[int, Callable[[], Arrays]] | None = None
        self._saved_at = time.monotonic()
        self._leg = 1  # steps between looks at the clock

    def run(self) -> None:
        """Afterwards the slice holds all that the run file needs, though the last of it is not yet saved."""
        self._begin()
        for index, stop in enumerate(self.checkpoints):
            if stop <= self.trainer.taken:
                continue
            while self.trainer.taken < stop:
                self._save_if_due()
                self._step(stop - self.trainer.taken)
            is_stopped = self._is_stopped()
            self._send(index)
            if is_stopped and stop < self.trainer.steps:
                self.slice.about |= {"s": self.slice.about["s"][: index + 1], "stopped": True}
                break
        self._hand_over()
        self._check_depth(is_start=False)

    def _check_depth(self, is_start: bool) -> None:
        """The slice that has replicate 0 checks for the whole run."""
        trainer = self.trainer
        if trainer.replicates.start == 0:
            check_depth_stability(trainer.built, trainer.state.theta, trainer.langevin.data, is_start)

    def _step(self, most: int) -> None:
        began, count = time.monotonic(), min(self._leg, most)
        self.trainer.step(count)
        self._receive()
        self.watch.on_steps(count * len(self.trainer.replicates))
        if (
            count == self._leg
            and time.monotonic() - began < min(_LEG_SECONDS, self.spec.compute.save_every) / 2
        ):
            self._leg *= 2

    def _is_stopped(self) -> bool:
        if self.watch.callback is None:
            return False
        taken = self.trainer.taken
        with caller_torch_state():
            answer = self.watch.callback(self.trainer)
        if self.trainer.taken != taken:
            raise UserError(
                "a callback must not step the trainer. For a loop of your own, use mfnode.Trainer."
            )
        return _is_true(answer)

    def _save_if_due(self) -> None:
        is_due = time.monotonic() - self._saved_at >= self.spec.compute.save_every or self.slice.is_full
        if is_due and self.trainer.taken and not self.trainer.is_edited:  # the spec would not give that state
            self._hand_over()
            self.watch.guard()
            self.slice.save()

    def _begin(self) -> None:
        trainer, saved = self.trainer, self.slice
        if saved.resume():
            step = saved.about["step"]
            log.info("Resuming from step %d of replicate %d", step, saved.replicates.start)
            kept = {name: saved.state[name] for name in saved.about["kept"]}
            trainer.move_to(
                starts.stored_state(
                    saved.state["theta"], kept, self.spec.network.blocks, trainer.state.theta
                ),
                step,
            )
            self.watch.on_steps(step * len(trainer.replicates))
            return
        self._check_depth(is_start=True)
        edges = trainer.langevin.edges
        saved.about = {
            "s": rounded((edges[self.checkpoints] - edges[0]) * trainer.langevin.tick).tolist(),
            "param": trainer.built.model.labels,
            "time_before": trainer.time_before,
            "noise_stream": trainer.noise_stream,
            "device": name_of(trainer.device),
            "kernels": trainer.kernels,
            "seconds": 0.0,
        }
        self._send(0)

    def _hand_over(self) -> None:
        """Bring the slice up to the trainer's step."""
        self._receive()
        state, saved, now = self.trainer.state, self.slice, time.monotonic()
        clouds = {"theta": state.theta, **state.kept}
        saved.state |= {name: self._cloud(tensor).cpu().numpy() for name, tensor in clouds.items()}
        saved.about |= {
            "step": self.trainer.taken,
            "kept": list(state.kept),
            "edited": self.trainer.is_edited,
        }
        saved.about["seconds"] += now - self._saved_at
        self._saved_at = now

    def _send(self, index: int) -> None:
        """Start a checkpoint on its way to the host. Training goes on until `_receive`."""
        trainer = self.trainer
        values = {"theta": self._cloud(trainer.state.theta), "cost_train": trainer.costs()}
        if self.holdout is not None:
            values["cost_holdout"] = trainer.costs(self.holdout)
        if self.spec.training.traced:
            paths = trainer.langevin.batches.map(self._paths, trainer.state.theta, trainer.langevin.data)
            values["x"], values["adjoint"] = paths.unbind(1)
        self._in_transit = index, download(values)

    def _paths(self, theta: Tensor, data: Data) -> Tensor:
        """X and P of the traced samples."""
        part = data.part(slice(None), slice(self.spec.training.traced))
        swept = self.trainer.langevin.network.solve(
            theta, Data(part.xi, part.zeta, torch.ones_like(part.weight))
        )
        return torch.stack([swept.x, swept.adjoint], 1)

    def _receive(self) -> None:
        if self._in_transit is None:
            return
        (index, wait), self._in_transit = self._in_transit, None
        arrays = wait()
        start = self.slice.state.setdefault("cost_at_start", arrays["cost_train"])
        try:
            require_sound_cost(
                self.spec, self.checkpoints[index], start, arrays["cost_train"], self._headroom
            )
        except Diverged as error:
            raise self.trainer.explain_divergence(error) from None
        self.watch.on_cost(float(arrays["cost_train"].mean()))
        theta = arrays.pop("theta")
        self.slice.add(
            index, {"theta": theta} | {name: self._by_block(each) for name, each in arrays.items()}
        )

    def _by_block(self, systems: np.ndarray) -> np.ndarray:
        blocks = self.spec.network.blocks
        return systems.reshape(-1, blocks, *systems.shape[1:]) if blocks > 1 else systems

    def _cloud(self, systems: Tensor) -> Tensor:
        return starts.as_clouds(systems, self.spec.network.blocks)
