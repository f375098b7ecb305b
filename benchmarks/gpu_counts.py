"""Count a GPU's launches and memory traffic on meta tensors, which need no GPU, and print a Markdown table.

An operation that is not a view or an allocation is one launch. It moves each of its arguments and results once.
"""

import math
from collections.abc import Callable
from dataclasses import replace
from typing import Any, NamedTuple
from unittest.mock import patch

from cases import CASES, Case
from torch import Tensor
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves

from mfnode.dynamics.batches import Batches
from mfnode.dynamics.schemes import State
from mfnode.kernels.gpu import launch
from mfnode.spec import load_spec
from mfnode.training.build import build
from mfnode.training.sample import in_memory


class Count(NamedTuple):
    launches: float  # for each layer
    traffic: float  # bytes for each activation


class Counter(TorchDispatchMode):
    def __init__(self) -> None:
        super().__init__()
        self.launches = self.traffic = 0

    def add(self, tensors: Any) -> None:
        self.launches += 1
        for tensor in tree_leaves(tensors):
            if isinstance(tensor, Tensor):  # an entry that is broadcast is read once
                sizes = (size for size, stride in zip(tensor.shape, tensor.stride(), strict=True) if stride)
                self.traffic += math.prod(sizes) * tensor.element_size()

    def __torch_dispatch__(self, operation: Any, _: Any, args: Any = (), kwargs: Any = None) -> Any:
        result = operation(*args, **kwargs or {})
        name = operation.overloadpacket.__name__
        if not (operation.is_view or "empty" in name or name == "_unsafe_view"):
            only_writes = name.endswith("_like") or name.startswith("new_")
            self.add(result if only_writes else (args, result))
        return result


def counted(work: Callable[[], Any], case: Case, times: int = 1) -> Count:
    counter = Counter()

    def count_kernel(source: str, grid: tuple, tensors: list[Tensor], *_: Any, **__: Any) -> None:
        counter.add(tensors)

    with patch.object(launch, "launch", count_kernel), counter:
        work()
    return Count(counter.launches / times / case.layers, counter.traffic / times / case.activations)


def counts(case: Case, kernels: str, steps: int = 16) -> tuple[Count, Count]:
    """Of the drift, and of a whole step with its update and its share of the noise for `steps` steps."""
    spec = {
        "replicates": case.replicates,
        "problem": {"kind": "regression", "dim": case.dim},
        "data": {"samples": case.samples, "holdout": 0},
        "network": {"layers": case.layers, "particles": case.particles},
        "training": {"step": 0.01, "time": 0.01 * steps},
        "compute": {"kernels": kernels},
    }
    built, replicates = build(load_spec(spec)), range(case.replicates)
    langevin = built.langevin(replicates, in_memory(built, replicates).to("meta", built.dtype))
    langevin = replace(langevin, batches=Batches())  # meta tensors would be taken a system at a time
    theta = built.initial(replicates, langevin.data.xi)
    langevin.network.drift(theta, langevin.data)  # which traces the field, and copies its constants
    drift = counted(lambda: langevin.network.drift(theta, langevin.data), case)
    return drift, counted(lambda: langevin.stepper(State(theta), 0)(steps), case, steps)


def main() -> None:
    print("| Shape | Kernels | Drift: launches | Drift: bytes | Step: launches | Step: bytes |")
    print("|---" * 6 + "|")
    for name in ("large", "ensemble", "wide"):
        for kernels in ("torch", "triton"):
            cells = (f"{number:.3g}" for count in counts(CASES[name], kernels) for number in count)
            print(f"| `{name}` | {kernels} |", " | ".join(cells), "|", flush=True)


if __name__ == "__main__":
    main()
