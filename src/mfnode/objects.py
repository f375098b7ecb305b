"""The counterpart of a source file's digest, for a Python object in a spec."""

import io
import sys
import uuid
from typing import Any

import cloudpickle
import numpy as np

from mfnode import userfiles
from mfnode.provenance import digest_bytes
from mfnode.torch_state import PROCESS_STATE_LOCK


class _CodePickler(cloudpickle.Pickler):
    """Omits floats and arrays, which differ between processors by roundings. `fingerprints` covers them."""

    def persistent_id(self, value: Any) -> str | None:
        tensor_type = getattr(sys.modules.get("torch"), "Tensor", ())
        is_numeric = isinstance(value, (float, np.floating, np.ndarray, tensor_type))
        return "numeric" if is_numeric else None


def fingerprint(value: Any) -> str:
    """Return a digest of the code of a `Problem`, `Prior` or `Scheme`, or of all the content of another object.

    It may differ for equal objects, which costs only a retraining. An object that cannot be pickled is always new.
    """
    is_code = isinstance(value, type) or hasattr(type(value), "from_module") or hasattr(value, "convexity")
    with PROCESS_STATE_LOCK:
        registered = cloudpickle.list_registry_pickle_by_value()
        modules = [sys.modules[name] for name in userfiles.their_modules() if name not in registered]
        for module in modules:
            cloudpickle.register_pickle_by_value(module)
        try:
            (_CodePickler if is_code else cloudpickle.Pickler)(buffer := io.BytesIO()).dump(value)
            return digest_bytes(buffer.getvalue())
        except Exception:
            return uuid.uuid4().hex
        finally:
            for module in modules:
                cloudpickle.unregister_pickle_by_value(module)
