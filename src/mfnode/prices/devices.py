"""The memory of work on a GPU: on the host and on the device. These are counts, not measurements."""

from dataclasses import replace

from mfnode.errors import UserError
from mfnode.prices.price import INTERPRETER, Price
from mfnode.spec import Spec
from mfnode.spec.shape import Shape

_ON_THE_HOST = 3e9  # bytes that CUDA's libraries and context, and Triton's compiler, add to a process
_LARGEST_SLICE = 3e9  # of its data and checkpoints on the host
_ON_THE_DEVICE = 6e8  # of CUDA's context, and of the noise that is drawn ahead
_CLOUDS = (
    6  # tensors like theta in a step: itself, the last sound one, the drift, the force and a graph's two
)


def on_gpu(price: Price) -> Price:
    """What a job asks of the host when it has a GPU. Its time stays the CPU's, as cards differ widely."""
    # Its slices are up to 64 times a CPU's, and about a quarter of a slice passes through the host.
    slices = min(16 * max(0, price.memory - INTERPRETER), _LARGEST_SLICE)
    return replace(price, memory=price.memory + _ON_THE_HOST + slices)


def least_device_memory(spec: Spec, shape: Shape) -> float:
    """Bytes for one replicate. Replicates and samples are taken in slices that fit, but this cannot be cut."""
    network = spec.network
    cloud = network.layers * network.particles * shape.params
    clouds = _CLOUDS + 2 * len(spec.training.stepper.keeps)
    data = (shape.samples(spec) + shape.holdout(spec)) * (shape.state + shape.targets)
    return _ON_THE_DEVICE + spec.compute.word * network.blocks * (clouds * cloud + data)


def require_device_memory(spec: Spec, shape: Shape, capacity: float) -> None:
    if (needed := least_device_memory(spec, shape)) > capacity:
        raise UserError(
            f"one replicate of this run needs about {needed / 1e9:.3g} GB on the GPU, which has "
            f"{capacity / 1e9:.3g} GB. Lower network.particles, network.blocks, network.layers or data.samples, "
            "or set compute.device: cpu."
        )
