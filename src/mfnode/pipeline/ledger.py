"""The identity of each file under `results`, as the file itself gives it.

A netCDF file holds its key and a checksum. Any other has a receipt in `results/.keys`. Reading a large file
takes time, so what it said is remembered in `.snakemake` for as long as the file system says that it is the
same file. Losing that memory costs only the time.
"""

import json
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from mfnode.errors import Changed
from mfnode.fingerprints import Fingerprint
from mfnode.pipeline import forcing
from mfnode.pipeline.tasks import Result, Run
from mfnode.provenance import digest, file_digest, signature
from mfnode.store import fingerprints, netcdf
from mfnode.store.assembly import Assembly
from mfnode.store.atomic import publishing
from mfnode.store.checks import as_written

RESULTS, STATE = "results", ".snakemake/mfnode"
_FINGERPRINTS = (
    f"{STATE}/fingerprints",
    f"{RESULTS}/.keys/fingerprints",
)  # of every plan, and of stored results
_FORCED = f"{STATE}/forced"


def read_json(path: Path) -> dict[str, Any]:
    """What a small file of ours holds, or nothing if it is missing or damaged."""
    try:
        content = json.loads(path.read_text())
    except (OSError, ValueError):
        return {}
    return content if isinstance(content, dict) else {}


def write_json(path: Path, content: Any) -> None:
    with publishing(path) as draft:
        draft.write_text(json.dumps(content, indent=1))


@dataclass(frozen=True)
class Ledger:
    root: Path

    def identity(self, path: Path) -> dict[str, Any]:
        """The keys of a file that is as it was written, or none."""
        if (status := signature(path)) is None:
            return {}
        if path.suffix != ".nc":
            receipt = read_json(self._entry(f"{RESULTS}/.keys", path))
            return receipt if receipt.get("content") == file_digest(path) else {}
        known = read_json(self._entry(f"{STATE}/seen", path))
        return (
            known if known.get("status") == list(status) else self._remember(path, status, as_written(path))
        )

    def holds(self, result: Result) -> bool:
        """Whether the file can be reused: it has the expected key, and this invocation does not force it."""
        return self._get_reusable_identity(result.path).get("key") == result.key

    def is_forced(self, path: Path) -> bool:
        return forcing.is_forced(self.root, self.root / _FORCED, path)

    def force(self, paths: Iterable[Path]) -> None:
        forcing.record_forced_files(self.root, self.root / _FORCED, paths)

    def _get_reusable_identity(self, path: Path) -> dict[str, Any]:
        return {} if self.is_forced(path) else self.identity(path)

    def require(self, *inputs: Result) -> None:
        for result in inputs:
            if self.identity(result.path).get("key") != result.key:
                raise Changed(f"{result.path} is missing or has changed since this work began. Run it again.")

    def enter(self, result: Result) -> None:
        """Note a file that this process has just written."""
        path = result.path
        if path.suffix != ".nc":
            write_json(
                self._entry(f"{RESULTS}/.keys", path), {"key": result.key, "content": file_digest(path)}
            )
            return
        status = signature(path)
        with netcdf.opened(path) as file:
            self._remember(path, status, netcdf.attributes_of(file))

    def assembly(self, run: Run) -> Assembly:
        return Assembly(run.path, run.spec, run.sources, run.identity, self._get_reusable_identity)

    def list_fingerprints(self, context: str) -> list[Fingerprint]:
        return fingerprints.load_fingerprints(self.root / directory / context for directory in _FINGERPRINTS)

    def save_fingerprint(self, context: str, fingerprint: Fingerprint) -> None:
        fingerprints.save_fingerprint(self.root / _FINGERPRINTS[0] / context, fingerprint)

    def load_fingerprint(self, name: str) -> Fingerprint:
        """Return a planned fingerprint to a job, and store it with the results that the job will write."""
        planned, published = (self.root / directory / f"{name}.npz" for directory in _FINGERPRINTS)
        if (fingerprint := fingerprints.load_fingerprint(planned)) is None:
            raise Changed(f"{planned} is missing or has changed since this work began. Run it again.")
        fingerprints.save_fingerprint(published.parent, fingerprint)
        return fingerprint

    def _entry(self, folder: str, path: Path) -> Path:
        return self.root / folder / f"{digest(str(path.relative_to(self.root)))}.json"

    def _remember(self, path: Path, status: Any, attributes: dict[str, Any]) -> dict[str, Any]:
        keys: dict[str, Any] = {
            name: attributes[name] for name in ("key", "replicate_key") if name in attributes
        }
        with suppress(OSError):
            if keys:
                (entry := self._entry(f"{STATE}/seen", path)).parent.mkdir(parents=True, exist_ok=True)
                entry.write_text(json.dumps({**keys, "status": status}))
        return keys
