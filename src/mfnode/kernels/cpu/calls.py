"""The compiled loops as functions of tensors. Nothing is copied when samples and particles are innermost."""

import torch
from torch import Tensor

from mfnode.dynamics.backend import Descent
from mfnode.kernels.cpu import steps, threads
from mfnode.kernels.cpu.compiler import Program, program
from mfnode.kernels.cpu.form import Depths, Form
from mfnode.kernels.cpu.layer import SLICE
from mfnode.kernels.cpu.sweep import Arrays, Sizes


def _last_first(tensor: Tensor) -> Tensor:
    return tensor.mT.contiguous()


def _padded(tensor: Tensor, width: int, filling: float | None = None) -> Tensor:
    """Up to `width` along the last axis. The default is the last entry, since phi may be infinite at a = 0."""
    if not (spare := width - tensor.shape[-1]):
        return tensor.contiguous()
    entry = tensor[..., -1:] if filling is None else tensor.new_full((), filling)
    return torch.cat([tensor, entry.expand(*tensor.shape[:-1], spare)], -1).contiguous()


class Call:
    """xi is [B, N1, d], zeta [B, N1, q] or [B, N1, cells, q], theta [B, n, N2, p], and weight [B, n, N2] or None."""

    def __init__(
        self, form: Form, depths: Depths, xi: Tensor, zeta: Tensor, theta: Tensor, weight: Tensor | None
    ) -> None:
        (systems, layers, particles, _), samples = theta.shape, xi.shape[1]
        self.form, self._systems = form, systems
        *cells, targets = zeta.shape[2:]
        self._require(xi, systems, samples, form.dim)
        self._require(zeta, systems, samples, *cells[:1], max(form.inputs, targets))
        self._require(theta, systems, layers, particles, form.params)
        self._layout = layout = form.layout(
            depths, samples, layers, particles, cells[0] if cells else 1, targets
        )
        self.work = systems * layout.work

        self._xi, self._theta = _last_first(xi), _last_first(theta)
        self._zeta = zeta.transpose(1, 2) if cells else zeta[:, None]
        self._path = _last_first(self._zeta[..., : form.inputs]) if form.inputs else zeta
        self._mass, self._mass_rows = layout.equal_masses, 0
        if weight is not None:
            self._require(weight, systems, layers, particles)
            self._mass, self._mass_rows = _padded(weight, layout.both.width, filling=0), 1

    def _require(self, tensor: Tensor, *shape: int) -> None:
        """The kernels check no index, and read any memory as numbers of their own type."""
        if tensor.dtype != self.form.dtype or not tensor.is_cpu:
            raise TypeError(
                f"expected {self.form.dtype} on the cpu, and got {tensor.dtype} on {tensor.device}"
            )
        if tensor.shape != shape:
            raise ValueError(
                f"a tensor of shape {list(tensor.shape)} does not fit this field: expected {list(shape)}"
            )

    def states(self) -> tuple[Tensor, Tensor | None]:
        """x [B, n + 1, N1, d], and each sample's running cost if there is one."""
        form, sizes = self.form, self._layout.forward
        x = self._xi.new_empty(self._systems, sizes.layers + 1, form.state, sizes.samples)
        self._sweep(sizes, x=x)
        return (x.mT, None) if form.state == form.dim else (x[:, :, : form.dim].mT, x[:, -1, -1])

    def pullback(self, source: Tensor, weight: Tensor) -> tuple[Tensor, Tensor]:
        """The gradient in xi and grad_a h, from a cost's own gradient at the nodes after the first."""
        sizes = self._layout.both
        self._require(source, self._systems, sizes.layers, sizes.samples, sizes.dim)
        to_xi = torch.empty_like(self._xi)
        return to_xi.mT, self._drift(weight=self._weights(weight), source=_last_first(source), to_xi=to_xi)

    def drift(self, terminal: Program, weight: Tensor) -> Tensor:
        """grad_a h for a compiled cost, which needs no call of `states` first."""
        return self._drift(**self._cost(terminal, weight))

    @property
    def shares_out_systems(self) -> bool:
        """Whether whole systems keep the threads as busy as slices of them would."""
        workers = threads.available(self.work)
        return workers == 1 or self._layout.both.samples <= SLICE or self._systems >= 4 * workers

    def descend(self, terminal: Program, weight: Tensor, descent: Descent) -> Tensor:
        """theta after some steps."""
        layout, sizes, count = self._layout, self._layout.both, len(descent.kicks)
        kicks, prior, lengths = (
            _last_first(descent.kicks),
            descent.prior.contiguous(),
            descent.lengths.contiguous(),
        )
        kick_layers = 1 if kicks.shape[2] == 1 else sizes.layers
        self._require(kicks, count, self._systems, kick_layers, sizes.params, sizes.particles)
        self._require(prior, 3, sizes.params)
        self._require(lengths, count)
        out, cost = torch.empty_like(self._theta), self._cost(terminal, weight)
        more = steps.Steps(
            part=layout.part,
            out=out.data_ptr(),
            room_at=layout.scratch_size(sizes),
            count=count,
            prior=prior.data_ptr(),
            lengths=lengths.data_ptr(),
            kicks=kicks.data_ptr(),
            kick_layers=kick_layers,
        )
        worker = program(self.form.processor, steps.write, self.form.dtype).address("steps")
        scratch = more.room_at + 3 * sizes.layers * sizes.params * sizes.width
        arguments = sizes + self._arrays(self._theta, cost) + more
        threads.run(worker, arguments, self._systems, count * self.work, scratch * out.itemsize)
        return out.mT

    def _weights(self, weight: Tensor) -> Tensor:
        self._require(weight, self._layout.both.samples)
        return weight.contiguous()

    def _cost(self, terminal: Program, weight: Tensor) -> dict[str, Tensor | int]:
        return {
            "weight": self._weights(weight),
            "terminal": terminal.address("terminal"),
            "zeta": _last_first(self._zeta),
        }

    def _arrays(self, theta: Tensor, more: dict[str, Tensor | int]) -> Arrays:
        """Addresses, which hold only for as long as the caller holds the tensors."""
        always = self._xi, self._path, theta, self._mass, self._layout.numbers
        addresses = {name: each if isinstance(each, int) else each.data_ptr() for name, each in more.items()}
        return Arrays(self._systems, self._mass_rows, *map(Tensor.data_ptr, always), **addresses)

    def _drift(self, **cost: Tensor | int) -> Tensor:
        sizes = self._layout.both
        parts = self._theta.new_empty(sizes.parts, self._systems, sizes.layers, sizes.params, sizes.width)
        self._sweep(sizes, drift=parts, **cost)
        total = parts[0]
        for part in range(1, sizes.parts):
            total += parts[part]
        return total.mT if sizes.width == sizes.particles else total[..., : sizes.particles].mT

    def _sweep(self, sizes: Sizes, **more: Tensor | int) -> None:
        theta = _padded(self._theta, sizes.width)
        scratch_bytes = self._layout.scratch_size(sizes) * theta.itemsize
        arguments = sizes + self._arrays(theta, more)
        threads.run(self._layout.sweep, arguments, self._systems * sizes.parts, self.work, scratch_bytes)
