from mfnode.prices.price import Gradient
from mfnode.spec import Spec
from mfnode.spec.shape import Shape


def gradient(spec: Spec, shape: Shape, samples: int) -> Gradient:
    """The field separates, so samples and particles add."""
    each = 2e-8 * (samples * shape.state + spec.network.particles)
    return Gradient(each * spec.network.evaluations, overhead=2e-4 * spec.network.evaluations)
