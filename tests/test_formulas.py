"""Users' functions as compiled formulas, against torch and autograd."""

import logging
import math

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from torch.nn import functional

from mfnode.dynamics.pointwise import Pointwise
from mfnode.kernels.choice import Signature, accelerated
from mfnode.kernels.cpu import elementary
from mfnode.kernels.cpu.backend import Compiled
from mfnode.kernels.cpu.form import Form
from mfnode.kernels.cpu.plan import Units
from mfnode.kernels.formula import Formula
from mfnode.kernels.tracing import trace


def normal(seed, *shapes):
    rng = np.random.default_rng(seed)
    return [torch.from_numpy(rng.standard_normal(shape)) for shape in shapes]


class Reversed(torch.autograd.Function):
    """The identity, with its derivative's sign changed."""

    generate_vmap_rule = True
    forward = staticmethod(lambda x: x * 1)
    setup_context = staticmethod(lambda context, inputs, output: None)
    backward = staticmethod(lambda context, gradient: -gradient)


def in_place(t, x, a, zeta):
    y = a[0] * x
    y[0] += a[1] * t
    y[1:].mul_(3)
    return y.sin()


GAIN = torch.tensor([2.0, 3.0], dtype=torch.float64)
LAYER = torch.nn.utils.skip_init(torch.nn.Linear, 2, 2, dtype=torch.float64)
LAYER.weight.data, LAYER.bias.data = normal(9, (2, 2), (2,))
ACTIVATIONS = {
    name: getattr(functional, name, None) or getattr(torch, name)
    for name in (  # noqa: SIM905
        "relu leaky_relu elu selu celu gelu silu mish softplus softsign logsigmoid hardtanh relu6 hardswish "
        "tanhshrink sigmoid tan sinh cosh atan erf expm1 square abs sign floor ceil round reciprocal"
    ).split()
}
# x and zeta have 2 components, and a has 4.
FUNCTIONS = {
    **{name: lambda t, x, a, z, act=act: a[:2] * act(a[2:] * x) for name, act in ACTIVATIONS.items()},
    "own derivative": lambda t, x, a, z: Reversed.apply(a[0] * x) * a[1].detach(),
    "sharp softplus": lambda t, x, a, z: functional.softplus(a[:2] * x, beta=3, threshold=1),
    "in place": in_place,
    "closure": lambda t, x, a, z: GAIN * x * a[0] + x.new_tensor([1, 2]) * z * float(GAIN[0]),
    "module": lambda t, x, a, z: LAYER(x * a[:2]),
    "ignores x": lambda t, x, a, z: a[:2],
    "products": lambda t, x, a, z: x @ a.view(2, 2) @ torch.outer(a[:2], z) @ a.view(2, 2).T * (x @ z),
    "einsum": lambda t, x, a, z: torch.einsum("ij,j,i->i", a.reshape(2, 2), x, z),
    "softmax": lambda t, x, a, z: (a[:2] * x).softmax(0) + (a[2:] * x).log_softmax(0) + a.logsumexp(0),
    "norms": lambda t, x, a, z: (x - a[:2]) / (x - a[:2]).norm() + a.norm(1) + functional.normalize(x, dim=0),
    "moments": lambda t, x, a, z: (
        (x - a.mean()) / a.std() * z.var(0, correction=0) + functional.layer_norm(a, (4,))[:2]
    ),
    "powers": lambda t, x, a, z: x**3 + (1 + x * x) ** -1.5 + a[:2].abs() ** 0.3 + 2**x + z.abs() ** a[2:],
    "logs": lambda t, x, a, z: (x * x).log() + a[:2].abs().log1p() + a[2].abs().log2() + (z * z).rsqrt(),
    "moves": lambda t, x, a, z: (
        torch.cat([x.flip(0), a.roll(1)])[[0, 3]] * torch.stack([a[0], t]) + a[[1, 1]]
    ),
    "pad": lambda t, x, a, z: functional.pad(x[1:] * a[0], (1, 0), value=2.0) * a.cumsum(0)[1::2],
    "branches": lambda t, x, a, z: torch.where((x > 0) & (a[:2] < 1) | ~(t > 0), x, a[2:]) * (z > x),
    "extremes": lambda t, x, a, z: torch.maximum(x, a[:2]) + x.clamp(-0.5, 0.5) * a.max() + a.amin(0),
    "scaled sum": lambda t, x, a, z: torch.add(x, a[:2], alpha=3) - torch.lerp(x, z, a[2]) + (1 - x),
    "diagonal": lambda t, x, a, z: torch.diag(a[:2]) @ x + a.view(2, 2).diagonal() * a.view(2, 2).trace(),
}


def evaluated(formula: Formula, t, z, a, p):
    known, leaves = [], {"t": t[None], "z": z, "a": a, "p": p}
    for name, *operands in formula.nodes:
        if name == "constant":
            known.append(t.new_tensor(float.fromhex(*operands)))
        elif name in leaves:
            known.append(leaves[name][operands[0]])
        else:
            first, *rest = (known[index] for index in operands)
            known.append(getattr(torch, name)(first != 0 if name == "where" else first, *rest).double())
    return [torch.stack([known[root] for root in roots]) for roots in formula[1:]]


@pytest.mark.parametrize("name", FUNCTIONS)
def test_a_formula_equals_autograd_away_from_where_it_was_traced(name):
    formula = trace(FUNCTIONS[name], *normal(0, (), (2,), (4,), (2,)))
    for seed in range(1, 9):
        t, x, a, zeta, p = normal(seed, (), (2,), (4,), (2,), (2,))
        value = FUNCTIONS[name](t, x.requires_grad_(), a.requires_grad_(), zeta)
        wanted = [value, *torch.autograd.grad(value, (x, a), p, materialize_grads=True)]
        got = evaluated(formula, t, torch.cat([x, zeta[: formula.inputs]]), a, p)
        torch.testing.assert_close(got, wanted, rtol=1e-11, atol=1e-12)


def assert_linearised_as_by_autograd(field, samples, particles, d=2):
    t, cloud, mass, w = normal(3, (), (2, particles, 2 * d), (2, particles), (samples,))
    x, zeta, p = normal(4, *[(2, samples, d)] * 3)
    for weight in (None, mass.softmax(1)):
        got, wanted = (
            (*means, *pullback(p, w))
            for means, pullback in (
                way(t, x, cloud, weight, zeta) for way in (field.linearise, field.by_autograd)
            )
        )
        torch.testing.assert_close(got, wanted, rtol=1e-10, atol=1e-11)
    return field.backend(x, cloud, zeta)


def test_compiled_formulas_equal_autograd_in_both_layouts():
    """Ten functions at a time are added up, so that each kernel has terms of many kinds."""
    functions = [function for name, function in FUNCTIONS.items() if name != "reciprocal"]
    for first in range(0, len(functions), 10):

        def phi(*point, some=functions[first : first + 10]):
            return sum(function(*point) for function in some)

        assert assert_linearised_as_by_autograd(
            accelerated(Pointwise(phi)), *((19, 6), (6, 19))[first // 10 % 2]
        )


def random_phi(seed):
    """An expression in 8 components, built from pieces that the kernels each treat in their own way."""
    pieces = [
        *(lambda u, v: u + v, lambda u, v: u - v, lambda u, v: u * v, lambda u, v: u * v),
        *(lambda u, v: u / (2 + v * v), lambda u, v: -u * 0.5, lambda u, v: u.tanh(), lambda u, v: u.sin()),
        *(lambda u, v: (u @ v).expand(8) / 8, lambda u, v: u[3] * v.roll(1), lambda u, v: u.relu()),
    ]

    def phi(t, x, a, zeta):
        rng = np.random.default_rng(seed)
        known = [t.expand(8), zeta, x, a[:8], x, a[8:]]
        for _ in range(rng.integers(2, 9)):
            u, v = known[-rng.integers(1, 3)], known[rng.integers(len(known))]
            known.append(pieces[rng.integers(len(pieces))](u, v))
        return known[-1] + known[-2] * (seed % 2)

    return phi


@pytest.mark.parametrize("seed", range(8))
def test_random_formulas_equal_autograd_in_both_layouts(seed):
    field = accelerated(Pointwise(random_phi(seed)))
    for samples, particles in ((31, 35), (3, 131)):
        assert assert_linearised_as_by_autograd(field, samples, particles, d=8)


JUMPS = {
    "log10": (lambda x: x.log10().floor(), [1, 10, 100, 1000, 1e6, 1e9, 0.001]),
    "log2": (lambda x: x.log2().floor() + x.log2().ceil(), [2.0**k for k in range(-20, 30)]),
    "threshold": (lambda x: x * (x.log10() >= 3) + x * (x.log2() >= 13), [1000, 8192]),
    "power": (lambda x: (10**x).floor() + (x ** (x / x * 2)).floor(), range(1, 7)),
    "cosine": (lambda x: x.cos().floor() + (x + math.pi / 2).sin().floor(), [0, 2 * math.pi]),
    "grid": (lambda x: (x * 10 - 7).floor() + (x * 10 - 7).ceil(), [k / 10 for k in range(20)]),
    "far": (lambda x: x.cos() + x.sin() + (x / 3).sin(), [3e7, -1e5, 1e20, 0.5, 12345.678]),
    "tangent": (lambda x: x.tan().atan(), [3e7, 1e12, 1.0]),
}


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64])
@pytest.mark.parametrize("name", JUMPS)
def test_formulas_jump_where_torch_does(name, dtype):
    function, points = JUMPS[name]
    x = torch.tensor(list(points), dtype=dtype).view(1, -1, 1)
    point = x.new_zeros(()), x, x.new_ones(1, 1, 1), None, x
    field = accelerated(Pointwise(lambda t, x, a, zeta: a * function(x).to(dtype)))
    assert field.backend(x, point[2], x)
    torch.testing.assert_close(field.linearise(*point)[0][0], function(x).to(dtype))


def test_a_squared_difference_keeps_its_digits():
    x, cloud = (1000 + z.float() for z in normal(0, (1, 9, 1), (1, 7, 1)))
    field, t = accelerated(Pointwise(lambda t, x, a, zeta: (x - a) * (x - a))), x.new_zeros(())
    wanted = field.mean(t, x.double(), cloud.double(), None, x)[0].float()
    torch.testing.assert_close(field.linearise(t, x, cloud, None, x)[0][0], wanted)


def test_spare_lanes_and_rows_add_nothing_where_zero_is_a_pole():
    def phi(t, x, a, zeta):
        return (x * x).log() / a[:2] + t * a[2] / zeta

    field = accelerated(Pointwise(phi, lambda t, x, a, zeta: (a[3] * x[0]).abs().sqrt() * t))
    for samples, particles in ((1, 1), (13, 5), (131, 6), (5, 131)):
        assert assert_linearised_as_by_autograd(field, samples, particles)


@pytest.mark.parametrize(
    ("phi", "reason"),
    [
        (lambda t, x, a, zeta: torch.lgamma(1 + (a[:2] * x) ** 2), "lgamma"),
        (lambda t, x, a, zeta: a.sort()[0][:2] * x, "sort"),
        (lambda t, x, a, zeta: x * a[0] if t > 0 else a[:2], "scalar"),
        (lambda t, x, a, zeta: (x * a[0]).float().double(), "float32"),
        (lambda t, x, a, zeta: (x * 3).long() * a[0], "int64"),
        (lambda t, x, a, zeta: x * a[0] * t.tolist(), "other numbers"),
        (lambda t, x, a, zeta: (x[:, None] * a[0] * torch.arange(4000)).sin().mean(1), "more than"),
    ],
)
def test_what_cannot_be_compiled_runs_on_autograd_and_says_why(phi, reason, caplog):
    with caplog.at_level(logging.INFO, "mfnode"):
        assert assert_linearised_as_by_autograd(accelerated(Pointwise(phi)), 5, 3) is None
    assert reason in caplog.text


def test_formulas_that_differ_in_one_constant_do_not_share_a_kernel():
    point = normal(0, (), (2,), (4,), (2,))
    digests = [trace(lambda t, x, a, z, c=c: c * a[0] * x, *point).digest for c in (2, 2, 2 + 1e-15)]
    assert digests[0] == digests[1] != digests[2]


UNARY = (*elementary.OF_TORCH, "sqrt", "round", "abs")


def on_tiles(x, y):
    """Each of UNARY at x, then x^y, from one kernel: the mean over a tile of equal particles."""
    d = len(UNARY) + 1
    nodes = (("z", d), ("z", d + 1), *((name, 0) for name in UNARY), ("pow", 0, 1))
    form = Form(Units(Formula(nodes, tuple(range(2, d + 2)), (), ())), x.dtype, d, 1, 2)
    kernel = Compiled(form, Signature(x.device, x.dtype, d, 1, 2))
    arguments = x.new_zeros(1, len(x), d), x.new_ones(1, 4, 1), None, torch.stack([x, y], 1)[None]
    (velocity, _), _ = kernel.linearise(x.new_zeros(()), *arguments)
    return velocity[0].T


def assert_within_roundings(x, y):
    """Of the value, and of the argument where a function is ill conditioned."""
    form = torch.finfo(x.dtype)
    point = x.double().clone().requires_grad_()
    exact = [*(getattr(torch, name)(point) for name in UNARY), point ** y.double()]
    for name, got, value in zip((*UNARY, "pow"), on_tiles(x, y), exact, strict=True):
        slack = form.eps * (torch.autograd.grad(value.sum(), point)[0] * point).abs()
        if name in ("sin", "cos"):  # however large the argument
            slack = torch.full_like(slack, form.eps / 3)
        if name == "pow":
            slack = form.eps * value.abs() * value.abs().log().abs()
        wanted = value.detach().to(x.dtype)
        close = (got - wanted).abs() <= 6 * (
            (form.eps * wanted.abs()).nan_to_num(0, 0) + slack.nan_to_num(0, 0)
        ) + form.tiny
        wrong = ~(close | (got == wanted) | (got.isnan() & wanted.isnan()))
        assert not wrong.any(), (name, x[wrong][:4], y[wrong][:4], got[wrong][:4], wanted[wrong][:4])


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64])
def test_elementary_functions_on_grids_and_special_values(dtype):
    sizes = torch.cat([torch.linspace(0, 50, 20001), torch.logspace(-320, 308, 20001, dtype=torch.float64)])
    x = torch.cat([sizes, -sizes]).to(dtype)
    x = x[x.isfinite()]
    assert_within_roundings(x, (normal(0, x.shape)[0] * 8).round().to(dtype) / 4)
    special = torch.tensor([0, 1, -1, 2, -3, 0.5, math.inf, -math.inf, math.nan], dtype=dtype)
    assert_within_roundings(*torch.cartesian_prod(special, special).T)


@pytest.mark.parametrize("width", [32, 64])
@settings(max_examples=60, deadline=None, derandomize=True, database=None)
@given(data=st.data())
def test_elementary_functions_anywhere(width, data):
    pairs = data.draw(st.lists(st.tuples(st.floats(width=width), st.floats(width=width)), min_size=1))
    assert_within_roundings(*torch.tensor(pairs, dtype=getattr(torch, f"float{width}")).T)
