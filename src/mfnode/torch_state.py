"""The boundary between the caller's torch settings and the standard settings that mfnode computes in.

The standard settings are those of a new process: grad mode on, float32 as the default dtype, full-precision matrix
products, and no inference mode, autocast, default device, anomaly detection or saved-tensor hooks.

This module does not import torch. Until something else does, every setting is standard.
"""

import functools
import inspect
import sys
import threading
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from typing import Any, NamedTuple

# Held while user code runs with the process's global random generators, `sys.modules` or `sys.path` replaced
PROCESS_STATE_LOCK = threading.RLock()
_AUTOCAST_DEVICE_TYPES = ("cpu", "cuda")
# A level inherits from the earlier ones while its value is "none".
_PRECISION_LEVELS = (
    ("generic", "all"),
    ("cuda", "all"),
    ("mkldnn", "all"),
    ("cuda", "matmul"),
    ("mkldnn", "matmul"),
    ("mkldnn", "conv"),
)


class _ThreadSettings(NamedTuple):
    """The settings that torch keeps for each thread. The defaults are the standard values."""

    is_inference_mode: bool = False
    is_grad_enabled: bool = True
    autocast_device_types: tuple[str, ...] = ()
    flushes_denormals: bool = False
    function_modes: tuple[Any, ...] = ()  # a default device is one of these
    default_device_mode: Any = None  # the mode that `torch.set_default_device` installed
    saved_tensor_hooks: tuple[Callable, Callable] | None = None


class _ThreadBoundary(threading.local):
    caller_settings: _ThreadSettings | None = None  # None while the thread runs the caller's code


_STANDARD = _ThreadSettings()
_boundary = _ThreadBoundary()


def _get_torch() -> Any:
    """Return the torch module, or None if it is not imported."""
    if "torch" not in sys.modules:
        return None
    import torch  # waits for an import that another thread has started

    return torch


def _read_thread_settings(torch: Any) -> _ThreadSettings:
    mode_count = torch._C._len_torch_function_stack()
    has_autocast = torch._C._is_any_autocast_enabled()
    return _ThreadSettings(
        torch.is_inference_mode_enabled(),
        torch.is_grad_enabled(),
        tuple(filter(torch.is_autocast_enabled, _AUTOCAST_DEVICE_TYPES)) if has_autocast else (),
        sys.float_info.min / 2 == 0,  # torch has no getter for this processor flag
        tuple(map(torch._C._get_function_stack_at, range(mode_count))) if mode_count else (),
        vars(torch._GLOBAL_DEVICE_CONTEXT).get("device_context"),
        torch._C._autograd._top_saved_tensors_default_hooks(True),
    )


def _write_thread_settings(torch: Any, settings: _ThreadSettings) -> None:
    """Apply `settings`, except for inference mode, which is a scope, and for the saved-tensor hooks."""
    torch._C._set_grad_enabled(settings.is_grad_enabled)
    for device_type in _AUTOCAST_DEVICE_TYPES:
        torch.set_autocast_enabled(device_type, device_type in settings.autocast_device_types)
    torch.set_flush_denormal(settings.flushes_denormals)
    while torch._C._len_torch_function_stack():
        torch._C._pop_torch_function_stack()
    for mode in settings.function_modes:
        torch._C._push_on_torch_function_stack(mode)
    torch._GLOBAL_DEVICE_CONTEXT.device_context = settings.default_device_mode


def _switch_thread_settings(torch: Any, old: _ThreadSettings, new: _ThreadSettings, undo: ExitStack) -> None:
    """Replace the settings `old` by `new` until `undo` is closed."""
    if new.is_inference_mode != old.is_inference_mode:
        undo.enter_context(torch.inference_mode(new.is_inference_mode))
    undo.callback(_write_thread_settings, torch, old)
    _write_thread_settings(torch, new)
    autograd = torch._C._autograd
    if new.saved_tensor_hooks != old.saved_tensor_hooks:
        while hooks := autograd._top_saved_tensors_default_hooks(True):
            autograd._pop_saved_tensors_default_hooks()
            undo.callback(autograd._push_saved_tensors_default_hooks, *hooks)
        if new.saved_tensor_hooks:
            undo.enter_context(torch.autograd.graph.saved_tensors_hooks(*new.saved_tensor_hooks))


def _remove_default_device(modes: tuple[Any, ...]) -> tuple[Any, ...]:
    """Return `modes` without those that set a default device. The others, such as profilers, stay active."""
    if not modes:
        return modes
    from torch.utils._device import DeviceContext

    return tuple(mode for mode in modes if not isinstance(mode, DeviceContext))


def _standardise_process_settings(torch: Any, undo: ExitStack) -> None:
    """Give the settings that all threads share their standard values, until `undo` is closed."""
    if (dtype := torch.get_default_dtype()) != torch.float32:
        undo.callback(torch.set_default_dtype, dtype)
        torch.set_default_dtype(torch.float32)
    if torch.is_anomaly_enabled():
        undo.enter_context(torch.autograd.set_detect_anomaly(False))
    if not torch._C._get_mkldnn_enabled():
        undo.callback(torch._C._set_mkldnn_enabled, False)
        torch._C._set_mkldnn_enabled(True)
    get_precision, set_precision = torch._C._get_fp32_precision_getter, torch._C._set_fp32_precision_setter
    precisions = {get_precision(*level) for level in _PRECISION_LEVELS[3:]}
    if precisions <= {"none", "ieee"}:
        return
    for backend, operation in _PRECISION_LEVELS:
        undo.callback(set_precision, backend, operation, get_precision(backend, operation))
        set_precision(backend, operation, "none")
    # torch keeps its older setting separately, and raises in a matrix product if the two disagree.
    undo.callback(torch.set_float32_matmul_precision, torch.get_float32_matmul_precision())
    torch.set_float32_matmul_precision("highest")


class _ProcessSettings:
    """The first thread to enter the boundary standardises the shared settings, and the last to leave restores them."""

    def __init__(self) -> None:
        self._lock, self._entry_count, self._undo = threading.Lock(), 0, ExitStack()

    def acquire(self, torch: Any) -> None:
        with self._lock:
            if torch:
                _standardise_process_settings(torch, self._undo)
            self._entry_count += 1

    def release(self, torch: Any) -> None:
        with self._lock:
            self._entry_count -= 1
            if torch:  # a problem file may have changed a setting, and that change ends here
                _standardise_process_settings(torch, ExitStack())
            if not self._entry_count:
                self._undo.close()


_process_settings = _ProcessSettings()


@contextmanager
def standard_torch_state(keep_grad_mode: bool = False) -> Iterator[None]:
    """Run a block in the standard settings, and then restore the previous ones, even if the block changed them.

    With `keep_grad_mode`, the block records gradients if and only if the caller does, under the caller's
    saved-tensor hooks. That is how the forward pass of a module behaves.
    """
    torch, outer_caller = _get_torch(), _boundary.caller_settings
    old = _read_thread_settings(torch) if torch else _STANDARD
    new = _STANDARD
    if old != new:
        new = _ThreadSettings(function_modes=_remove_default_device(old.function_modes))
        if keep_grad_mode:
            is_recording = old.is_grad_enabled and not old.is_inference_mode
            new = new._replace(is_grad_enabled=is_recording, saved_tensor_hooks=old.saved_tensor_hooks)
    with ExitStack() as undo:
        if old != new:
            _switch_thread_settings(torch, old, new, undo)
        if outer_caller is None:
            _process_settings.acquire(torch)
            _boundary.caller_settings = old
        try:
            yield
        finally:
            torch = torch or _get_torch()
            if outer_caller is None:
                _boundary.caller_settings = None
                _process_settings.release(torch)
            elif torch:
                _standardise_process_settings(torch, ExitStack())
            if torch and _read_thread_settings(torch) != new:
                _write_thread_settings(torch, new)


@contextmanager
def caller_torch_state() -> Iterator[None]:
    """Run a block, such as a user's callback, in the settings that this thread had outside the boundary."""
    caller, torch = _boundary.caller_settings, _get_torch()
    if caller is None or torch is None:
        yield
        return
    with ExitStack() as undo:
        _switch_thread_settings(torch, _read_thread_settings(torch), caller, undo)
        _boundary.caller_settings = None
        _process_settings.release(torch)
        try:
            yield
        finally:
            _process_settings.acquire(torch)
            _boundary.caller_settings = caller


def isolate_torch_state[Target: Callable](target: Target) -> Target:
    """Decorate a function so that it runs in `standard_torch_state`.

    If `target` is a class, this applies to the public methods, properties and special methods that it defines.
    """
    if inspect.isclass(target):
        for name, member in list(vars(target).items()):
            if (name.startswith("_") and not name.endswith("__")) or name.startswith("__annotate"):
                continue
            if isinstance(member, property):
                accessors: Any = (f and isolate_torch_state(f) for f in (member.fget, member.fset))
                setattr(target, name, property(*accessors))
            elif inspect.isfunction(member):
                setattr(target, name, isolate_torch_state(member))
        return target

    @functools.wraps(target)
    def call_isolated(*arguments: Any, **keywords: Any) -> Any:
        if _boundary.caller_settings is not None:
            return target(*arguments, **keywords)
        with standard_torch_state():
            return target(*arguments, **keywords)

    call_isolated.isolates_torch_state = True  # type: ignore[attr-defined]
    return call_isolated  # type: ignore[return-value]
