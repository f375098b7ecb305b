"""Check the GPU kernels against the CPU, then time a training step against the peers. It prints Markdown.

It needs torch, NumPy, Numba, Triton, and torchdiffeq or diffrax, but no install of mfnode.
The exit status is 1 if any numbers disagree or any kernel fails.
"""

import argparse
import logging
import os
import sys
import time
from collections import deque
from dataclasses import astuple
from functools import cache
from importlib.util import find_spec
from pathlib import Path

sys.path.append(str(Path(__file__).parents[1] / "src"))
os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")  # JAX would take most of the GPU's memory

import contenders
import numpy as np
import torch
from cases import CASES, KAPPA, SIGMA, STEP, Case, arrays
from step import AGREEMENT, PEERS, best_of

from mfnode.dynamics.brownian import Brownian
from mfnode.dynamics.costs import SquaredError
from mfnode.dynamics.fields import Field
from mfnode.dynamics.langevin import Langevin
from mfnode.dynamics.measure import Data
from mfnode.dynamics.network import Network
from mfnode.dynamics.pointwise import Pointwise
from mfnode.dynamics.prior import Gaussian
from mfnode.dynamics.randomness import Purpose, stream_keys
from mfnode.dynamics.ridge import Ridge
from mfnode.dynamics.schemes import EulerMaruyama, State
from mfnode.errors import UserError
from mfnode.kernels.choice import accelerated

TOLERANCE = {"float32": 1e-5, "float64": 1e-10}  # relative to the largest entry
SHAPES = ("ensemble", "large", "wide", "custom", "custom16", "example3", "population", "blocks", "d64")
LAST_START = 240  # seconds after which no further shape is begun
with_kernels = cache(accelerated)


def wave(t: torch.Tensor, x: torch.Tensor, a: torch.Tensor, zeta: torch.Tensor) -> torch.Tensor:
    return a[:2] * torch.sin(a[2] * x.flip(0) + t) * x.new_tensor([1.0, 0.5])


def speed(t: torch.Tensor, x: torch.Tensor, a: torch.Tensor, zeta: torch.Tensor) -> torch.Tensor:
    return (wave(t, x, a, zeta) - zeta).square().sum().log1p()


# A field, its d and p, and an integrator.
CHECKS: dict[str, tuple[Field, int, int, str]] = {
    "tanh": (Ridge(2), 2, 8, "euler"),
    "sigmoid": (Ridge(3, inputs=2, activation="sigmoid"), 3, 21, "heun"),
    "softplus": (Ridge(1, bias=False, activation="softplus"), 1, 2, "rk4"),
    "wide": (Ridge(16), 16, 288, "euler"),
    "own": (Pointwise(wave, speed), 2, 3, "heun"),
}


def trained(name: str, dtype: str, device: str, kernels: str, samples: int) -> list[torch.Tensor]:
    """The drift at the start, and the particles after two steps."""
    field, d, params, integrator = CHECKS[name]
    rng, systems, layers, particles = np.random.default_rng(0), 2, 2, 37

    def normal(*shape: int) -> torch.Tensor:
        return torch.from_numpy(rng.standard_normal(shape, np.float32)).to(device, getattr(torch, dtype))

    theta, xi, zeta = (
        normal(systems, layers, particles, params),
        normal(systems, samples, d),
        normal(systems, samples, 2),
    )
    data = Data(xi, zeta[..., :d], xi.new_full((samples,), 1 / samples)).to()
    network = Network(with_kernels(field, kernels), SquaredError(), 1.0, integrator)
    prior = Gaussian(theta.new_full((params,), KAPPA), theta.new_zeros(params))
    keys = stream_keys(0, Purpose.BROWNIAN, range(systems), particles).to(device)
    brownian = Brownian(keys, params, theta.dtype)
    langevin = Langevin(network, prior, data, EulerMaruyama(SIGMA), brownian, np.arange(3), STEP)
    last = deque(langevin.steps(State(theta)), maxlen=1)[0]
    return [network.drift(theta, data).cpu(), last.theta.cpu()]


def check(name: str, dtype: str, device: str, samples: int) -> bool:
    """Print a row: the kernels on the device, twice, against autograd on the CPU in float64."""
    try:
        first, second = (trained(name, dtype, device, "triton", samples) for _ in range(2))
    except UserError as error:
        show(name, dtype, "", "", "", f"FAILED: {error}")
        return False
    wanted = trained(name, "float64", "cpu", "torch", samples)
    gaps = [float((a - b).abs().max() / b.abs().max()) for a, b in zip(first, wanted, strict=True)]
    repeats = all(map(torch.equal, first, second))
    agrees = repeats and all(gap <= TOLERANCE[dtype] for gap in gaps)
    show(
        name, dtype, *(f"{gap:.0e}" for gap in gaps), "yes" if repeats else "no", "ok" if agrees else "FAILED"
    )
    return agrees


def timed(name: str, case: Case, peers: list[str], device: str, seconds: float) -> bool:
    """Print a row of the benchmark table. A peer that cannot run here is left out, with its error."""
    start, kernels = arrays(case), "auto" if device == "cuda" else "triton"
    results = {
        "mfnode": contenders.mfnode(case, start, device, kernels),
        "torch": contenders.mfnode(case, start, device, "torch"),
    }
    for peer in peers:
        try:
            results[peer] = getattr(contenders, peer)(case, start, device)
        except Exception as error:
            print(f"{peer} cannot run {name}: {error!r:.200}", file=sys.stderr)
    ours = results["mfnode"][0]
    gap = np.max([np.abs(drift - ours).max() for drift, _ in results.values()]) / np.abs(ours).max()
    agrees = bool(gap <= AGREEMENT[case.dtype])
    steps = {who: best_of(run, seconds) for who, (_, run) in results.items()}
    rivals = [steps[peer] for peer in peers if peer in steps]
    show(
        name,
        ", ".join(map(str, astuple(case)[:5])),
        *(f"{1e3 * steps[who]:.3g}" if who in steps else "n/a" for who in ("mfnode", "torch", *peers)),
        f"{min(rivals) / steps['mfnode']:.1f}" if rivals else "n/a",
        f"{gap:.0e}" if agrees else f"{gap:.0e} FAILED",
    )
    return agrees


def show(*cells: str) -> None:
    print("|", " | ".join(cells), "|", flush=True)


def heading(*cells: str) -> None:
    print()
    show(*cells)
    print("|---" * len(cells) + "|")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "--device",
        choices=("cuda", "cpu"),
        default="cuda",
        help="cpu tries this command in Triton's interpreter",
    )
    parser.add_argument("--checks", nargs="+", choices=CHECKS, default=list(CHECKS))
    parser.add_argument(
        "--shapes", nargs="*", choices=CASES, help="default: nine of them, or on a CPU `tiny`"
    )
    parser.add_argument("--seconds", type=float, default=0.3, help="spent timing each contender and shape")
    options, began = parser.parse_args(), time.monotonic()
    on_gpu = options.device == "cuda"
    if on_gpu and not torch.cuda.is_available():
        parser.error("torch finds no GPU here. To try the kernels without one, add --device cpu.")
    if not find_spec("triton"):
        parser.error("Triton is not installed. Run: pip install triton")
    if not (peers := [peer for peer in PEERS if find_spec(peer)]):
        parser.error("no peer is installed. Run: pip install torchdiffeq")
    os.environ["TRITON_INTERPRET"] = "0" if on_gpu else "1"
    torch.set_float32_matmul_precision("highest")
    logging.getLogger("mfnode").addHandler(logging.StreamHandler())
    logging.getLogger("mfnode").setLevel(logging.INFO)  # it tells of a CUDA graph that is not used

    import triton

    place = (
        torch.cuda.get_device_name() if on_gpu else "Triton's interpreter, whose times say nothing of a GPU"
    )
    print(f"{place}. torch {torch.__version__}, Triton {triton.__version__}.")
    heading("Field", "dtype", "Gap in the drift", "Gap after two steps", "Same bits twice", "Result")
    samples = 601 if on_gpu else 19  # a sum over 601 has two parts
    passed = [check(name, dtype, options.device, samples) for name in options.checks for dtype in TOLERANCE]

    times = [f"{who} ms" for who in ("mfnode", "Plain torch", *peers)]
    heading("Shape", "B, N1, N2, n, d", *times, "Faster peer / mfnode", "Gradient gap")
    default = SHAPES if on_gpu else ["tiny"]
    for name in default if options.shapes is None else options.shapes:
        if time.monotonic() - began > LAST_START:
            print(f"{name} is left out for time. Run it with --shapes {name}.", file=sys.stderr)
        elif all(passed):
            passed.append(timed(name, CASES[name], peers, options.device, options.seconds))
    if not all(passed):
        sys.exit(
            "\nFAILED. Train with compute.kernels: torch on this machine, and please report this output."
        )
    print(f"\nAll agree. This took {time.monotonic() - began:.0f} s.")


if __name__ == "__main__":
    main()
