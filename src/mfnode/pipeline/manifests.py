"""Delete the data, runs and references of a study. Snakemake knows only the manifests that list them."""

import shutil
from collections.abc import Iterator, Mapping
from pathlib import Path

from mfnode.errors import UserError
from mfnode.pipeline.ledger import RESULTS, read_json

_MANIFEST_PATTERNS = ("data/*.json", "runs/*/*.json", "references/*/*.json")


def read_manifests(directory: Path) -> dict[Path, list[Path]]:
    """Return the path of each manifest of the project in `directory`, with the paths that it lists."""
    manifests = (path for pattern in _MANIFEST_PATTERNS for path in (directory / RESULTS).glob(pattern))
    return {
        manifest: [
            manifest.parent / name
            for name in read_json(manifest).get("files", ())
            if name not in ("", "..") and Path(name).name == name  # nothing outside the manifest's directory
        ]
        for manifest in manifests
    }


def delete_listed_files(manifests: Mapping[Path, list[Path]]) -> Iterator[Path]:
    """Delete and yield each path that is listed only by those of `manifests` that no longer exist."""
    listed_paths = {path for paths in manifests.values() for path in paths}
    needed_paths = {path for manifest, paths in manifests.items() if manifest.exists() for path in paths}
    for path in sorted(listed_paths - needed_paths):
        try:
            if path.is_dir() and not path.is_symlink():
                shutil.rmtree(path)
            else:
                path.unlink()
        except FileNotFoundError:
            continue
        except OSError as error:
            raise UserError(f"cannot delete {path}: {error.strerror}. Check its permissions.") from None
        yield path
