"""Load user code afresh, validate it and fingerprint it. `inspector_process` runs this module."""

import sys
import traceback
from dataclasses import asdict, replace
from functools import cache
from multiprocessing.connection import Connection
from typing import Any, NamedTuple

from mfnode.errors import UserError
from mfnode.fingerprints import Fingerprint, match_fingerprint
from mfnode.pipeline.ledger import STATE, Ledger, read_json, write_json
from mfnode.pipeline.tasks import Analyse
from mfnode.problems.custom.keys import Keys
from mfnode.process_exit import exit_process
from mfnode.provenance import digest
from mfnode.spec import Spec
from mfnode.torch_state import isolate_torch_state
from mfnode.training.build import Built, build
from mfnode.training.fingerprinting import fingerprint_functions, fingerprint_samples
from mfnode.userfiles import collect_source_digests


class _LoadedModel(NamedTuple):
    built: Built
    source_digests: dict[str, str]
    sample_cache: dict[tuple, Any]
    function_cache: dict[str, list[str]]


@isolate_torch_state
class Inspector:
    """Answers the requests of one invocation. Each model is loaded once, and serves every spec that shares it."""

    def __init__(self, ledger: Ledger) -> None:
        self._ledger = ledger
        self._models: dict[str, _LoadedModel] = {}
        self._stored: dict[str, list[Fingerprint]] = {}

    def get_shape(self, spec: Spec) -> dict[str, Any]:
        return asdict(self._load(spec).built.shape)

    def fingerprint(self, spec: Spec) -> dict[str, Any]:
        """Return the fields of the `UserCode` of `spec`, and store its fingerprints."""
        model, values = self._load(spec), spec.portable()
        built = replace(model.built, spec=spec)
        training = values["training"]
        scheme = [training[key] for key in ("scheme", "sigma", "friction", "step")]
        function_context = digest(
            [
                [values[key] for key in ("problem", "prior", "init")],
                [spec.network.horizon, spec.compute.dtype, spec.training.has_own_scheme and scheme],
            ]
        )
        if function_context not in model.function_cache:
            model.function_cache[function_context] = self._store(
                fingerprint_functions(built), function_context
            )
        samples = fingerprint_samples(built, model.sample_cache)
        sample_context = digest([values[key] for key in ("seed", "problem", "data")])
        return {
            "source_digests": model.source_digests,
            "functions": model.function_cache[function_context][0],
            "samples": self._store(samples, sample_context),
        }

    def rehearse(self, task: Analyse, directories: list[str]) -> None:
        from mfnode.pipeline import rehearsal  # it imports every study

        rehearsal.rehearse(task, directories)

    def is_analysis_current(self, task: Analyse) -> bool:
        from mfnode.pipeline import rehearsal

        return rehearsal.is_analysis_current(task)

    def _store(self, observed: Fingerprint, context: str) -> list[str]:
        """Return the names of the matching fingerprint and of those that overlap it. `context` narrows the search."""
        if context not in self._stored:
            self._stored[context] = self._ledger.list_fingerprints(context)
        match = match_fingerprint(observed, self._stored[context])
        if match.fingerprint is observed:
            self._stored[context].append(observed)
        self._ledger.save_fingerprint(context, match.fingerprint)
        return [f"{context}/{fingerprint_id}" for fingerprint_id in match.ids]

    def _load(self, spec: Spec) -> _LoadedModel:
        """Return the model of `spec`, which is loaded once for all the values that it does not depend on."""
        problem, data = spec.problem.plain(), spec.data.plain() if spec.data.file else None
        fixed_nodes = spec.problem.fixed_nodes(spec) if isinstance(spec.problem, Keys) else None
        cell_count = spec.network.layers if spec.problem.predicts == "paths" else None
        request = [problem, data, cell_count, spec.compute.dtype, spec.prior.factory, spec.training.scheme]
        if (name := digest([request, fixed_nodes])) not in self._models:
            with collect_source_digests() as source_digests:
                built = build(spec)
            count = self._count_operations(built, digest([request, source_digests]))
            built = replace(built, shape=replace(built.shape, pair_operations=count))
            self._models[name] = _LoadedModel(built, source_digests, {}, {})
        return self._models[name]

    def _count_operations(self, built: Built, cache_key: str) -> int | None:
        """Counting compiles the function, so the count is cached. It affects resource estimates only."""
        path = (
            self._ledger.root / STATE / "operation_counts" / f"{digest([cache_key, built.model.labels])}.json"
        )
        if "count" not in (cached := read_json(path)):
            write_json(path, cached := {"count": built.priced_shape.pair_operations})
        return cached["count"]


def serve(connection: Connection) -> None:
    """Answer each `(ledger, method name, arguments)` with its result or its `UserError`."""
    get_inspector = cache(Inspector)
    while True:
        ledger, method, arguments = connection.recv()
        try:
            connection.send(getattr(get_inspector(ledger), method)(*arguments))
        except UserError as error:
            connection.send(error)


def main() -> None:
    """Serve the socket whose descriptor is the first argument, until the planner closes it."""
    try:
        serve(Connection(int(sys.argv[1])))
    except EOFError:
        exit_process(0)
    except BaseException:
        traceback.print_exc()
        exit_process(1)
