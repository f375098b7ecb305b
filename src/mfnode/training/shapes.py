"""How large a run is, without importing torch."""

from mfnode.spec import Spec
from mfnode.spec.shape import Shape

SLICE = 2**20  # parameters trained together on a CPU: replicates are taken in slices of about this many


def table_shape(spec: Spec) -> Shape:
    """The dimensions of `data.file`, with no parameters yet."""
    from mfnode.tabular.reading.sources import table_of

    _, (xi, zeta, held, _) = table_of(spec.changed({"data.linear_start": False})).encoded(0)
    rows = len(xi) if spec.data.train_size == "population" else None
    return Shape(state=xi.shape[1], targets=zeta[0].size, groups={}, population=rows, held_rows=len(held))


def shape_of(spec: Spec) -> Shape:
    """The shape of a built-in problem. Only `build` can tell a custom one's."""
    return spec.problem.shape(spec, table_shape(spec) if spec.data.file else None)


def replicates_together(spec: Spec, shape: Shape, on_gpu: bool = False) -> int:
    network, budget = spec.network, SLICE * (64 if on_gpu else 1)
    widest = max(network.particles * shape.params, shape.samples(spec) * shape.state)
    held = shape.holdout(spec) * (shape.state + shape.targets)
    return max(1, budget // (network.blocks * max(network.layers * widest, held // 4)))


def stored_bytes(spec: Spec, shape: Shape) -> int:
    """Of one replicate in a run file."""
    network, training, samples = spec.network, spec.training, shape.samples(spec)
    checkpoints = len(training.checkpoints(len(training.edges()) - 1))
    clouds = network.layers * network.particles * shape.params
    traced = 2 * (network.layers + 1) * training.traced * shape.state
    data = samples * (shape.state + shape.targets)
    return spec.compute.word * (checkpoints * network.blocks * (clouds + traced) + data)
