"""Which of a run's replicates exist already, and publishing the run once all do."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from mfnode import identity
from mfnode.errors import UserError
from mfnode.fingerprints import Fingerprint
from mfnode.identity import RunIdentity, Sources
from mfnode.spec import Spec
from mfnode.store.checks import as_written
from mfnode.store.runs import EarlierRun, Replicates, write_run
from mfnode.store.slices import Slice, Unfinished, gaps


@dataclass(frozen=True)
class Assembly:
    output: Path
    spec: Spec
    sources: Sources
    identity: RunIdentity
    attributes_of: Callable[[Path], Mapping[str, Any]] = as_written
    fingerprint: Fingerprint | None = None  # is stored in the run file, where no workflow keeps it
    attributes: Mapping[str, Any] = field(default_factory=dict)  # further ones of the run file

    @property
    def unfinished(self) -> Unfinished:
        return Unfinished(self.output, self.identity.reusable_keys)

    @property
    def is_current(self) -> bool:
        return self.attributes_of(self.output).get("key") == self.identity.key

    def has(self, wanted: range) -> bool:
        """Whether these replicates seem to be trained. Unlike `finished`, it reads no slice."""
        slices = [each for each in self.unfinished.slices() if each.is_finished]
        return not gaps(wanted, [part.replicates for part in (*self._earlier(), *slices)])

    def _earlier(self) -> list[Replicates]:
        is_alike = self.attributes_of(self.output).get("replicate_key") in self.identity.reusable_keys
        return [EarlierRun(self.output)] if is_alike else []

    def finished(self, wanted: range) -> list[Replicates]:
        """All that holds any of these replicates: the output as it stands, and slices, each checked."""
        parts = self._earlier()
        for each in self.unfinished.slices():
            overlap = range(max(wanted.start, each.replicates.start), min(wanted.stop, each.replicates.stop))
            adds_some = gaps(overlap, [part.replicates for part in parts])
            if adds_some and each.is_finished and each.resume():
                parts.append(each.without_theta())
        return parts

    def next_slice(self, gap: range, most: int) -> Slice:
        """The slice to train at the start of a gap: one that was begun, if there is one."""
        for each in self.unfinished.slices():
            if each.replicates.start == gap.start and len(each.replicates) <= min(most, len(gap)):
                return each
        return self.unfinished.slice(gap[:most])

    def publish(self, data: Path, parts: Sequence[Replicates], **attributes: Any) -> None:
        if missing := gaps(range(self.spec.replicates), [part.replicates for part in parts]):
            raise UserError(
                f"replicate {missing[0].start} of {self.output} is lost. Run the same command again."
            )
        origin = identity.attributes(self.spec, self.sources, self.identity.key)
        write_run(
            self.output,
            self.spec,
            data,
            parts,
            {**origin, "replicate_key": self.identity.replicate_key, **self.attributes, **attributes},
            self.fingerprint,
        )
        self.unfinished.discard()
