"""One run that stores every step, with X and P, for people to open in xarray."""

import numpy as np
import xarray as xr
from pydantic import PositiveInt

from mfnode.measures import estimates
from mfnode.measures.distances import wasserstein
from mfnode.spec import Spec
from mfnode.spec.shape import Shape
from mfnode.studies.base import Files, Need, Study, Transport, final, fractions, optimum_of
from mfnode.studies.findings import Findings

_TIMES = 4


class Explore(Study):
    """A run with every step stored, its W₂ᵀ to the optimum beside the sampling floor, and pictures of it."""

    kind: str = "explore"
    title = "What training does"
    statement = r"X_t = \xi + \int_0^t \int \phi(X_r, a)\, \nu_r(da)\, dr"
    traced: PositiveInt = 12
    """Samples whose X and P are stored."""
    least_replicates = 2

    def needs(self, spec: Spec, shape: Shape) -> dict[str, Need]:
        storing = {
            "checkpoint_every": 1,
            "checkpoint_at": None,
            "traced": min(self.traced, shape.samples(spec)),
        }
        needs = {"run": Need("run", spec.changed({"training": storing, "network.blocks": 1}))}
        has_optimum = shape.population is not None and not spec.data.file and spec.training.sigma
        return needs | ({"optimum": optimum_of(spec, shape)} if has_optimum else {})

    def transports(self, spec: Spec, shape: Shape) -> list[Transport]:
        if "optimum" not in self.needs(spec, shape):
            return []
        clouds = spec.replicates * (_TIMES + 2) * spec.network.layers
        return [Transport(clouds, spec.network.particles, None)]

    def analyse(self, spec: Spec, files: Files, found: Findings) -> None:
        run = files["run"]
        found.keep("cost", run["cost_train"], "training cost", s="training time s")
        found.row(
            "final value",
            "training cost",
            estimates.mean(final(found.arrays["cost"])),
            recipe="ds['cost'].isel(s=-1).mean()",
        )
        caption = "The training cost, without the entropy."
        found.plot("s", {"cost": "particles"}, "training cost", "linear", caption=caption)
        if "optimum" in files and "refusal" in files["optimum"].attrs:
            found.notes.append(f"There is no optimum to compare with. {files['optimum'].attrs['refusal']}")
        elif "optimum" in files:
            self._against_optimum(spec, run, files["optimum"].compute(), found)
        paths = final(run["x"]).isel(replicate=0, state=-1, drop=True)
        found.keep("paths", paths, "the state's last component", node="depth t")
        caption = "The trained network carries each of a few inputs, at depth 0, to its output at depth T."
        found.plot("node", {"paths": ""}, "state after training", "linear", caption=caption)
        if run.sizes["state"] == 1 and "cell" not in run.dims:
            first = run.isel(replicate=0, sample=slice(run.sizes["traced"])).compute()
            inputs = first["xi"][:, 0].to_numpy()
            for name, values in (("label", first["zeta"][:, 0]), ("output", paths.isel(node=-1))):
                array = (
                    xr.DataArray(values.to_numpy(), {"input": inputs})
                    .drop_duplicates("input")
                    .sortby("input")
                )
                found.keep(name, array, name, input="input ξ")
            caption = "The trained network's output, beside the labels."
            curves, roles = {"output": "network", "label": "label ζ"}, {"label": "observed"}
            found.plot("input", curves, "output", "linear", caption=caption, roles=roles)

    def _against_optimum(self, spec: Spec, run: xr.Dataset, optimum: xr.Dataset, found: Findings) -> None:
        times = run["s"].sel(s=[0, *fractions(spec, _TIMES)], method="nearest").drop_duplicates("s")
        apart = wasserstein(run.sel(s=times), optimum).rename(s="time")
        apart = found.keep("w2t", apart, "W₂ᵀ to the optimum", time="training time s")
        points, weights, rng = (
            optimum["theta"][0, 0].to_numpy(),
            optimum["weight"][0, 0].to_numpy(),
            np.random.default_rng(spec.seed),
        )
        size = (run.sizes["replicate"], 1, run.sizes["particle"])
        draws = np.stack(
            [layer[rng.choice(len(mass), size, p=mass)] for layer, mass in zip(points, weights, strict=True)],
            2,
        )
        sampled = run[["theta"]].isel(s=[0])
        floor = final(wasserstein(sampled.copy(data={"theta": draws}), optimum)).compute()
        found.keep(
            "floor",
            floor.broadcast_like(apart).transpose(*apart.dims),
            "W₂ᵀ from independent draws of the optimum to it",
        )
        found.row(
            "final value",
            "W₂ᵀ to the optimum, beside the sampling floor",
            estimates.mean(apart.isel(time=-1)),
            float(floor.mean()),
            recipe="ds['w2t'].isel(time=-1).mean()",
            ours=True,
        )
        found.plot(
            "time",
            {"w2t": "particles", "floor": "sampling floor"},
            "W₂ᵀ to the optimum",
            "linear",
            caption="The distance to the optimum, beside that of as many independent draws from it.",
            roles={"floor": "floor"},
        )
        found.notes.append(
            f"The optimum is {optimum.attrs['method']}. Clouds show the first two parameters, over its density."
        )
        if run.sizes["param"] > 1:
            self._clouds(run, points, weights, found)

    def _clouds(self, run: xr.Dataset, points: np.ndarray, weights: np.ndarray, found: Findings) -> None:
        layer = 0
        for index, (s, when) in enumerate(((0, "Before training"), (-1, "After training"))):
            cloud = run["theta"].isel(s=s, t=layer, param=slice(2)).stack(point=("replicate", "particle"))
            title = f"{when}, s = {float(cloud['s']):g}"
            found.arrays[f"cloud_{index}"] = (
                ("point", "axis"),
                cloud.to_numpy().T,
                {"long_name": f"the first layer's particles at s = {float(cloud['s']):g}"},
            )
            density = np.c_[points[layer, :, :2], weights[layer]]
            found.arrays[f"density_{index}"] = (
                ("node_of_optimum", "column"),
                density,
                {"long_name": "the optimum's points and weights"},
            )
            x, y = (f"parameter {label}" for label in run["param"].values[:2])
            found.plot(
                x,
                {f"cloud_{index}": "particles", f"density_{index}": "optimum"},
                y,
                "linear",
                style="cloud",
                title=title,
                caption="The first layer's particles, over the density of the optimum.",
            )
