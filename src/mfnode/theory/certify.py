"""Whether any run is stationary at its last checkpoint: a verdict, its reason, and each replicate's diagnostics."""

from contextlib import nullcontext

import torch
import xarray as xr

from mfnode.dynamics.measure import Data
from mfnode.errors import UserError
from mfnode.spec import AnySpec, Spec, load_spec
from mfnode.spec.training import TrainingKeys
from mfnode.store import validation
from mfnode.store.datasets import Source, open_result
from mfnode.theory import certificate, stationarity
from mfnode.training import stored
from mfnode.userfiles import blaming_their_line

_TRAINING_KEYS = {"scheme", "step", "noise", "friction", "minibatch", "drift_scale"}  # taken from the run


def certify(run: Source, spec: AnySpec | None = None) -> xr.Dataset:
    """Test whether a run's last cloud is a draw from the stationary law of its training.

    Args:
        run: a run file or a dataset, whole or with some replicates or times selected. With several blocks, the
            first that is selected is tested.
        spec: the run's spec. It is needed if that names your own code, which a result file may not start.

    Returns:
        Each replicate's diagnostics. The attribute `verdict` is `stationary`, `not stationary` or `undecided`,
        `reason` says why, and `p_value` is that of the test.
    """
    is_dataset = isinstance(run, xr.Dataset)
    name, opened = "The dataset" if is_dataset else str(run), open_result(run, "run")
    with nullcontext() if is_dataset else opened:
        if "weight" in opened:
            raise UserError(f"{name} is an optimum, which was checked when it was found. Give a trained run.")
        last = _load_last_clouds(opened)
    checked = _spec_of(last, name, spec)
    with blaming_their_line():
        built = stored.build_stored_model(last, checked)
        last = validation.select_parameters(last, built.model.labels)
        # Without a digest, only its own cost shows that a replicate was trained with this model.
        for index in range(1 if validation.identify_replicates(last) else last.sizes["replicate"]):
            stored.require_matching_model(last.isel(replicate=[index]), built)
        theta, xi, zeta, weight = (
            torch.from_numpy(validation.require_finite(last[key].to_numpy().astype(float), key))
            for key in ("theta", *validation.SAMPLE_VARIABLES)
        )
        theta = theta[:, 0]
        data = Data(xi, zeta, weight, float(validation.get_attribute(last, "label_noise_train"))).to()
        rows = certificate.diagnostics(built, theta, data)
        first = slice(stationarity.MOST_REPLICATES)
        if (held := theta.shape[2]) < checked.network.particles:
            reason = (
                f"Only {held} of a system's {checked.network.particles} particles are here. Select them all."
            )
            answer = stationarity.Answer(stationarity.UNDECIDED, reason)
        else:
            answer = stationarity.judge(built, theta[first], data.part(first))
    variables = {
        key: ("replicate", [row[key] for row in rows], {"long_name": label})
        for key, label in certificate.LONG_NAMES.items()
    }
    coordinates = {"replicate": last["replicate"].to_numpy()} if "replicate" in last.coords else {}
    return xr.Dataset(variables, coordinates, answer._asdict())


def _spec_of(run: xr.Dataset, name: str, given: AnySpec | None) -> Spec:
    trained = _without_scheme(Spec.parse(validation.read_spec(run)))
    if given is None and trained.code:
        raise UserError(
            f"{name} was trained with your own code, which a result file may not start. Give its spec with --spec."
        )
    spec = trained if given is None else load_spec(given)

    def dynamics(each: Spec) -> tuple:
        prior, problem = each.prior, None if trained.problem.has_own_model or trained.code else each.problem
        return each.training.sigma, each.network, problem, prior.kappa, prior.mean

    if dynamics(spec) != dynamics(trained):
        raise UserError(f"{name} was not trained from this spec. Give the one that it was.")
    for key in (
        sorted(spec.training.model_fields_set & _TRAINING_KEYS) if not spec.training.has_own_scheme else ()
    ):
        if (requested := getattr(spec.training, key)) != (actual := getattr(trained.training, key)):
            raise UserError(
                f"training.{key}: the spec has {requested}, and {name} was trained with {actual}. Give the spec "
                "that it was trained from."
            )
    if not spec.training.sigma:
        raise UserError(
            f"{name}: a certificate needs particles that were trained with training.sigma above 0."
        )
    here = {"init.from": None} | ({} if given else {"compute.device": "auto", "compute.kernels": "auto"})
    return spec.changed({"training": trained.training.plain(), **here})


def _without_scheme(spec: Spec) -> Spec:
    """The test never steps the run's own scheme, so a user's one need not be at hand."""
    if not spec.training.has_own_scheme:
        return spec
    # Its stability is not known either, so it counts as having taken a short step.
    training = TrainingKeys(sigma=spec.training.sigma, noise=spec.training.noise, step=1e-9, time=1e-9)
    return spec.model_copy(update={"training": training})


def _load_last_clouds(dataset: xr.Dataset) -> xr.Dataset:
    """Return the first block of each replicate at the last `s`, with its samples, in memory."""
    run = validation.validate_run(dataset, validation.SAMPLE_VARIABLES, ["cost_train"])
    run = validation.select_block(run.isel(s=[-1]), None).compute()
    incomplete = [name for name in ("sample", "state", "target") if name not in run.dims]
    if (
        not incomplete
        and abs(validation.require_finite(run["sample_weight"].to_numpy(), "sample_weight").sum() - 1) > 1e-5
    ):
        incomplete = ["sample"]
    if run.sizes["particle"] > validation.read_spec(run)["network"]["particles"]:
        incomplete = ["particle"]
    if incomplete:
        raise UserError(
            f"the dataset differs from the run along `{incomplete[0]}`. Select by replicate and s alone."
        )
    return run
