"""The time of one step's drift. The rates are those of a core with AVX2."""

from mfnode import problems
from mfnode.prices.price import Gradient
from mfnode.spec import Spec
from mfnode.spec.shape import Shape

_OPERATION = 4.5e-11  # seconds for one of `kernels.cpu.plan.Plan.operations`, in float32
_ON_AUTOGRAD = 6e-9  # for each sample, particle and component of the state
_PADDING = 4  # samples and particles that fill the last vector, on average


def gradient(spec: Spec, shape: Shape, samples: int) -> Gradient:
    kind, network = spec.problem.kind, spec.network
    if problems.has(kind, "price"):
        return problems.part(kind, "price").gradient(spec, shape, samples)
    is_users = spec.problem.has_own_model or bool(spec.problem.code)
    operations = shape.pair_operations if is_users else 13 * shape.state + 2.5 * shape.params
    if operations is None or spec.compute.kernels == "torch":
        numbers = shape.state + shape.params / 4
        return _on_autograd(spec, _ON_AUTOGRAD * samples * network.particles * numbers)
    pairs = (samples + _PADDING) * (network.particles + _PADDING)
    return _compiled(spec, _OPERATION * operations * pairs + _sides(spec, shape, samples))


def separable(spec: Spec, shape: Shape, samples: int) -> Gradient:
    """For a field whose samples and particles add, and do not multiply."""
    if spec.compute.kernels == "torch":
        return _on_autograd(spec, 2e-8 * (samples * shape.state + spec.network.particles))
    return _compiled(spec, _sides(spec, shape, samples))


def _sides(spec: Spec, shape: Shape, samples: int) -> float:
    """What one evaluation does for each sample and for each particle."""
    slices = -(-samples // 128)
    return 1e-7 + 3e-9 * samples * shape.state + 5e-10 * slices * spec.network.particles * shape.params


def _on_autograd(spec: Spec, evaluation: float) -> Gradient:
    return Gradient(evaluation * spec.network.evaluations, overhead=1.7e-3 * spec.network.evaluations)


def _compiled(spec: Spec, evaluation: float) -> Gradient:
    training = spec.training
    seconds = evaluation * spec.network.evaluations * (2.8 if spec.compute.dtype == "float64" else 1)
    is_first_order = training.scheme in ("euler_maruyama", "leimkuhler_matthews")
    without_python = is_first_order and not training.minibatch and not spec.prior.factory
    return Gradient(seconds, overhead=5e-6 if without_python else 2e-4)
