"""A disc inside a ring: the flow must squeeze through the ring, unless extra states lift the disc over it."""

import matplotlib.pyplot as plt
import torch

import mfnode

figure, panels = plt.subplots(2, 3, figsize=(10, 6.6), layout="constrained")
axis = torch.linspace(-2.2, 2.2, 150)
plane = torch.stack(torch.meshgrid(axis, axis, indexing="xy"), -1)
for extra, (start, middle, end) in zip((0, 2), panels, strict=True):
    problem = {"kind": "classification", "extra_states": extra}
    run = mfnode.train({"replicates": 1, "problem": problem, "training": {"time": 32}}).isel(replicate=0)
    flow = mfnode.flow(run).requires_grad_(False)
    paths = flow.trajectory(run["xi"].values)[..., -2:]  # [node, sample, the two logits]
    colours = ["tab:red" if ring else "tab:blue" for ring in run["zeta"].values[:, 1]]
    in_ring = flow.read_out(torch.nn.functional.pad(plane, (0, extra)))[..., 1]
    start.contourf(axis, axis, in_ring, 10, cmap="coolwarm", vmin=0, vmax=1, alpha=0.4)
    start.contour(axis, axis, in_ring, [0.5], colors="black")
    start.scatter(*run["xi"].values.T[:2], 8, colours)
    start.set(title="Inputs and decision boundary", ylabel=f"{extra} extra states")
    middle.set_prop_cycle(color=colours)
    middle.plot(paths[..., 0], paths[..., 1], linewidth=0.4)
    middle.set_title("The flow of the last two states")
    end.scatter(*paths[-1].T, 8, colours)
    end.axline((0, 0), slope=1, color="black")
    end.set_title(f"At t = T: held-out cost {run['cost_holdout'].values[-1]:.2f}")
figure.savefig("rings.png", dpi=90)
