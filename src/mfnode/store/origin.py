"""The spec file that a command's result came from, so that a default output never replaces another spec's."""

import json
import os
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from mfnode.errors import UserError
from mfnode.spec import Spec
from mfnode.store import netcdf


@dataclass(frozen=True)
class SpecOrigin:
    spec_file: Path
    is_default_output: bool  # whether the command was given no `-o`

    def get_attributes(self, output: Path) -> dict[str, str]:
        return {"spec_file": os.path.relpath(self.spec_file, output.parent)}

    def require_replaceable(self, output: Path, spec: Spec) -> None:
        """Reject a default `output` that came from another spec file, unless `spec` reproduces all that it holds."""
        if not self.is_default_output:
            return
        try:
            with netcdf.opened(output) as file:
                stored = netcdf.attributes_of(file)
        except OSError:  # missing or corrupt
            return
        if stored.get("spec_file") == self.get_attributes(output)["spec_file"]:
            return
        with suppress(KeyError, ValueError, UserError):
            stored_spec = Spec.parse(json.loads(stored["spec"]))
            extended = stored_spec.changed({"replicates": max(spec.replicates, stored_spec.replicates)})
            if extended.resolved() == spec.resolved():
                return
        raise UserError(
            f"{output} holds the result of {stored.get('spec_file', 'another spec')}. Give another name with -o, "
            f"or -o {output.name} to replace it."
        )
