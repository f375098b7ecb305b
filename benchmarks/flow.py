"""`mfnode.flow` beside torchdiffeq: forward and back, for the gradients in the input and in the particles.

    python benchmarks/flow.py [CASE ...]

The cases are those of cases.py, with one replicate. Times are CPU time on one thread, as the median of rounds
that alternate between the two.
"""

import argparse
import statistics
import time
from collections.abc import Callable

import torch
from cases import CASES, Case, arrays
from torchdiffeq import odeint

import mfnode

ROUNDS, SECONDS = 9, 0.15
Gradients = Callable[[], tuple[torch.Tensor, ...]]


def ours(case: Case, theta: torch.Tensor, xi: torch.Tensor, zeta: torch.Tensor) -> Gradients:
    network = {"layers": case.layers, "particles": case.particles}
    flow = mfnode.flow({"problem": {"dim": case.dim}, "network": network})
    flow.load_state_dict({"theta": theta})
    return lambda: torch.autograd.grad((flow(xi) - zeta).square().mean(), (xi, flow.theta))


def peer(case: Case, theta: torch.Tensor, xi: torch.Tensor, zeta: torch.Tensor) -> Gradients:
    """Matrix products with samples innermost, which is the fastest layout for torch. Depth is counted in layers."""
    d, grid = case.dim, torch.arange(case.layers + 1.0)

    def gradients() -> tuple[torch.Tensor, ...]:
        a1, a2, b = theta.mT.split([d, d * d, d], 1)
        inner = torch.cat([a2.unflatten(1, (d, d)), b[:, :, None]], 2).mT.flatten(1, 2).unbind()
        outer = (a1[:, :, None] / (case.particles * case.layers)).unbind()

        def field(t: torch.Tensor, x: torch.Tensor) -> torch.Tensor:
            hidden = torch.tanh(inner[int(t)] @ torch.cat([x, torch.ones_like(x[:1])]))
            return (outer[int(t)] @ hidden.unflatten(0, (d, -1)))[:, 0]

        end = odeint(field, xi.T.contiguous(), grid, method="euler")[-1].T
        return torch.autograd.grad((end - zeta).square().mean(), (xi, theta))

    return gradients


def seconds(call: Gradients) -> float:
    began, count = time.process_time(), 0
    while (spent := time.process_time() - began) < SECONDS:
        call()
        count += 1
    return spent / count


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("cases", nargs="*", default=["large"], help="large, wide, d64, population or tiny")
    torch.set_num_threads(1)
    for name in parser.parse_args().cases:
        theta, xi, zeta = (torch.from_numpy(array[0]) for array in arrays(CASES[name]))
        calls = [
            each(CASES[name], theta.requires_grad_(), xi.requires_grad_(), zeta) for each in (ours, peer)
        ]
        for mine, theirs in zip(*(call() for call in calls), strict=True):
            torch.testing.assert_close(mine, theirs, rtol=0, atol=1e-4 * float(theirs.abs().max()))
        rounds = [[seconds(call) for call in calls] for _ in range(ROUNDS)]
        mine, theirs = (1e3 * statistics.median(times) for times in zip(*rounds, strict=True))
        ratios = sorted(other / own for own, other in rounds)
        print(
            f"{name}: flow {mine:.3g} ms, torchdiffeq {theirs:.3g} ms, "
            f"ratio {statistics.median(ratios):.1f} ({ratios[0]:.1f} to {ratios[-1]:.1f})"
        )


if __name__ == "__main__":
    main()
