"""A result's identity: one digest of its spec, its data, our code and the user's. It is stored as `key`."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from mfnode import ourcode, problems
from mfnode.errors import Changed
from mfnode.provenance import canonical, digest, file_digest
from mfnode.spec import Spec


@dataclass(frozen=True)
class Sources:
    """What a result is made from, besides values."""

    modules: tuple[str, ...]  # ours, with all that they import
    code: str  # the digest of those
    files: dict[str, str]  # the user's, in a fixed order, with their digests

    @classmethod
    def of(cls, *modules: str, files: Mapping[str, str] | None = None) -> "Sources":
        return cls(modules, ourcode.code_digest(modules), dict(files or {}))

    @classmethod
    def of_spec(
        cls, spec: Spec, imported: Mapping[str, str], *modules: str, exact: bool = False
    ) -> "Sources":
        """With the spec's problem and the files that it names. `imported` has the digests of the user's modules."""
        kind = spec.problem.kind
        parts = ["keys", "model", "exact"] if exact and problems.has(kind, "exact") else ["keys", "model"]
        named = {file: file_digest(Path(file)) for file in spec.files}
        return cls.of(
            *modules, *(f"mfnode.problems.{kind}.{part}" for part in parts), files=named | dict(imported)
        )

    def key(self, *values: Any) -> str:
        """Files count by content, so a project keeps its results when it moves."""
        return digest([self.code, list(self.files.values()), *values])

    def require_unchanged(self) -> None:
        ourcode.require_as_imported(ourcode.closure(self.modules))
        if ourcode.code_digest(self.modules) != self.code:
            raise Changed("mfnode's code has changed since this work was planned. Run it again.")
        for file, expected in self.files.items():
            if file_digest(Path(file)) != expected:
                raise Changed(
                    f"{file} has changed since this work began, so nothing is published. Run it again."
                )


@dataclass(frozen=True)
class RunIdentity:
    key: str
    replicate_key: str  # omits the number of replicates, so runs that share it can share replicates
    # Those of the same run with another number of replicates, where user code drew the same data for the common ones
    other_replicate_keys: tuple[str, ...] = ()

    @classmethod
    def of(cls, spec: Spec, sources: Sources, fingerprint_ids: Sequence[str], *values: Any) -> "RunIdentity":
        """`fingerprint_ids` are the run's own fingerprint and then those that overlap it, if it has user code."""
        portable = {**spec.portable(), "replicates": None}
        own, *others = (
            sources.key(portable, fingerprint_id, *values) for fingerprint_id in fingerprint_ids or [""]
        )
        return cls(digest([own, spec.replicates]), own, tuple(others))

    @property
    def reusable_keys(self) -> tuple[str, ...]:
        return self.replicate_key, *self.other_replicate_keys


def has_user_code(spec: Spec) -> bool:
    """Whether `spec` names a problem, prior, activation or scheme of the user's, in a file or as an object."""
    return bool(spec.code or spec.objects.keys() - {"init.from"})


def attributes(spec: Spec, sources: Sources, key: str) -> dict[str, str]:
    """What a result file says of its origin."""
    return {"spec": canonical(spec.resolved()), "key": key, "code_digest": sources.code}
