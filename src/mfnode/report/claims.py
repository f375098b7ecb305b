"""claims.csv: one row for each statistic of each study."""

import json

import pandas as pd
import xarray as xr

# The columns that older study files lack, and what is then known of them
_LATER = {
    "hypotheses": "unknown",
    "reason": "",
    "theorem": "",
    "relation": "",
    "tests": "",
    "origin": "",
    "remedy": "{}",
    "conditions": "{}",
    "array": "",
    "at": "{}",
}
COLUMNS = (
    *("claim", "study", "statistic", "role", "estimate", "low", "high", "expected", "verdict"),
    *("assumptions", "rate_condition", "of", "tolerance"),
    *("hypotheses", "reason", "theorem", "relation", "tests", "origin", "at"),
)


def rows(found: xr.Dataset) -> pd.DataFrame:
    """Every field of a study's rows, whichever version wrote its file."""
    study = json.loads(found.attrs["study"])
    return pd.DataFrame(
        {
            **_LATER,
            **{
                str(name): array.to_numpy()
                for name, array in found.data_vars.items()
                if array.dims == ("row",)
            },
            **{name: found.attrs[name] for name in ("assumptions", "rate_condition")},
            "claim": study["kind"],
            "study": study["name"],
        }
    )
