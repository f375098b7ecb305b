"""The user's problem, prior, activation or scheme, loaded and tried.

One from a file is loaded twice. The twins must agree, or else two runs with one key could differ.
"""

from collections.abc import Callable
from dataclasses import fields, replace
from typing import Any, cast

import numpy as np
import torch

from mfnode import userfiles
from mfnode.dynamics.model import Model
from mfnode.dynamics.prior import Prior
from mfnode.dynamics.schemes import Scheme
from mfnode.errors import UserError
from mfnode.problems.custom import model as custom
from mfnode.problems.custom.keys import Keys
from mfnode.spec import Spec
from mfnode.spec.held import held, is_held
from mfnode.spec.shape import Shape
from mfnode.training import trials
from mfnode.training.shapes import table_shape
from mfnode.userfiles import blaming_their_line

TRIED = 64  # points


def _with_functions(made: Any, change: Callable[[Callable], Callable]) -> Any:
    """A `Problem` or `Prior` with `change(function)` for each of its functions."""
    changes = {}
    for name in (field.name for field in fields(made)):
        value = getattr(made, name)
        if isinstance(value, Prior):
            changes[name] = _with_functions(value, change)
        elif callable(value):
            changes[name] = change(value)
    return replace(made, **changes)


def twins(key: str, reference: str, kind: type, arguments: dict[str, Any]) -> list[Any]:
    """What a factory makes, with functions that run among their own file's modules. An object is its own twin."""
    if not is_held(reference):
        loaded = [userfiles.load(reference) for _ in range(2)]
        return [_with_functions(file.made_by(name, kind, arguments), file.bound) for file, name in loaded]
    if not isinstance(made := held(reference, key), kind):
        raise UserError(f"{key}: must be an mfnode.{kind.__name__} or file.py:name, not {made!r:.60}.")
    return [_with_functions(made, userfiles.theirs)] * 2


def activation(reference: str, dtype: torch.dtype) -> Callable:
    loaded = [userfiles.load(reference) for _ in range(2)]
    function, twin = (file.bound(file.find(name)) for file, name in loaded)
    trials.try_activation(function, twin, dtype)
    return function


def _scheme_class(reference: str) -> type[Scheme]:
    if is_held(reference):
        found, place, change = held(reference, "training.scheme"), "training.scheme", userfiles.theirs
    else:
        file, name = userfiles.load(reference)
        found, place, change = file.find(name), reference, file.bound
    if not (isinstance(found, type) and issubclass(found, Scheme)) or found.step is Scheme.step:
        raise UserError(
            f"{place}: must be a subclass of mfnode.Scheme that defines `step`. "
            "Give the class, with any settings as its attributes."
        )
    return type(found.__name__, (found,), {"step": change(found.step)})


def scheme(spec: Spec, theta: torch.Tensor) -> type[Scheme]:
    """The class that `training.scheme` names, tried on some particles."""
    training = spec.training
    made, twin = (_scheme_class(training.scheme) for _ in range(2))
    with blaming_their_line(made.step):
        one, other = (each(training.sigma, training.friction) for each in (made, twin))
        trials.try_scheme(one, other, theta, training.step)
        if refusal := spec.instability(one):
            raise UserError(f"training.step: {refusal}")
    return made


def problem(
    spec: Spec, made: custom.Problem, twin: custom.Problem, known: Shape | None
) -> tuple[Model, Shape, list[np.ndarray]]:
    """The model, its shape, and some xi and zeta to try it on."""
    model, other = (custom.build(each, has_table=bool(spec.data.file)) for each in (made, twin))
    groups, keys = made.parameters.groups, cast(Keys, spec.problem)
    if not (model.sample and other.sample):
        table, rng = known or table_shape(spec), np.random.default_rng(0)
        standardised = [rng.standard_normal((TRIED, size)) for size in (table.state, table.targets)]
        return model, replace(table, groups=groups), standardised
    xi, zeta = trials.try_sampler(model.sample, other.sample, ("xi [count, d]", "zeta [count, q]"))
    shape = Shape(xi.shape[1], zeta.shape[1], groups, population=None)
    if model.population and other.population:
        trials.try_population(model.population, other.population, shape, keys.factory)
        shape = replace(shape, population=model.population.weight.size)
    elif nodes := keys.fixed_nodes(spec):
        with blaming_their_line(model.sample):
            model = custom.on_fixed_sample(model, nodes)
        shape = replace(shape, population=nodes, is_fixed_sample=True)
    return model, shape, [xi, zeta]
