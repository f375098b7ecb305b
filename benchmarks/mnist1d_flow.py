"""`mfnode.flow` as a layer under Adam, with a linear read-out, on MNIST-1D.

    pip install mnist1d
    python benchmarks/mnist1d_flow.py [--seeds N] [--validate]

MNIST-1D is by Sam Greydanus and Dmitry Kobak. Their package generates it: nothing is downloaded. They publish 32%
for logistic regression and 68% for an MLP. `--validate` scores on 800 of the training rows, held out, and is for
choosing settings. The score is that after the last epoch.
"""

import argparse
import statistics
import time

import torch
from mnist1d.data import make_dataset
from torch import nn

import mfnode

DIM, CLASSES = 40, 10
LAYERS, PARTICLES, HORIZON = 8, 32, 32.0
EPOCHS, BATCH, RATE, DECAY = 60, 128, 0.03, 1e-4


def network(seed: int) -> nn.Module:
    hidden_unit = mfnode.Problem(
        params={"u": (DIM,), "w": (DIM,), "b": ()},
        phi=lambda t, x, a, zeta: a["u"] * torch.relu(a["w"] @ x + a["b"]),
        sample=lambda rng, count: tuple(rng.standard_normal((2, count, DIM))),  # tells the size of a state
    )
    sizes = {"layers": LAYERS, "particles": PARTICLES, "horizon": HORIZON}
    flow = mfnode.flow({"seed": seed, "problem": hidden_unit, "prior": {"kappa": DIM}, "network": sizes})
    return nn.Sequential(flow, nn.Linear(DIM, CLASSES))


def fit(model: nn.Module, x: torch.Tensor, y: torch.Tensor) -> None:
    optimiser = torch.optim.Adam(model.parameters(), RATE, weight_decay=DECAY)
    schedule = torch.optim.lr_scheduler.CosineAnnealingLR(optimiser, EPOCHS)
    for _ in range(EPOCHS):
        for rows in torch.randperm(len(x)).split(BATCH):
            optimiser.zero_grad()
            nn.functional.cross_entropy(model(x[rows]), y[rows]).backward()
            optimiser.step()
        schedule.step()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("--seeds", type=int, default=3)
    parser.add_argument("--validate", action="store_true")
    options, data = parser.parse_args(), make_dataset()
    x, x_test = (torch.tensor(data[name], dtype=torch.float32) for name in ("x", "x_test"))
    y, y_test = (torch.tensor(data[name]) for name in ("y", "y_test"))
    if options.validate:
        (x, x_test), (y, y_test) = x.split(3200), y.split(3200)
    torch.set_num_threads(1)
    for name, make in {
        "read-out alone": lambda _: nn.Linear(DIM, CLASSES),
        "flow and read-out": network,
    }.items():
        scores, seconds = [], []
        for seed in range(options.seeds):
            torch.manual_seed(seed)
            model, began = make(seed), time.process_time()
            fit(model, x, y)
            seconds.append(time.process_time() - began)
            scores.append(100 * float((model(x_test).argmax(1) == y_test).float().mean()))
        each = ", ".join(f"{score:.1f}" for score in scores)
        print(f"{name}: {statistics.mean(scores):.1f}% ({each}), {min(seconds):.0f} s of CPU for a fit")


if __name__ == "__main__":
    main()
