"""Seeded random functions `phi(t, x, a, zeta)` for differential tests. x and zeta are [3], and a is [6]."""

import numpy as np
import torch
from torch.nn import functional as F

STATE_SIZE, PARAMETER_COUNT = 3, 6
INTEGER_DTYPES = ("uint8", "int8", "int16", "int32", "int64")

# Templates by the type of their result. {f}, {b} and {i} are a float, bool and integer vector [3], {c} is a float
# constant, {k} an integer constant, {n} an index and {d} an integer dtype.
TEMPLATES = {
    "f": """
        {f} + {f}; {f} - {f}; {f} * {f}; {f} * {f}; {f} / (1.5 + {f}.abs()); -{f}; {c} - {f}; {f} * {c}; {f}.tanh()
        {f}.sin(); {f}.cos(); {f}.atan(); {f}.erf(); {f}.sigmoid(); {f}.tanh().exp(); {f}.tanh().sinh()
        ({f}.square() + 0.5).log(); ({f}.square() + 0.5).rsqrt(); ({f}.square() + 0.5) ** {c}; {f}.tanh() ** 3
        ({f}.abs() + 0.5) ** {f}.tanh(); 2 ** {f}.tanh(); {f}.tanh().expm1(); {f}.asinh(); {f}.tanh().exp2()
        {f}.erfc(); {f}.sinc(); torch.hypot({f}, {f}.abs() + 1); torch.logaddexp({f}, {f})
        torch.atan2({f}, {f}.abs() + 1); torch.xlogy({f}, {f}.abs() + 1); ({f}.tanh() * 0.4 + 0.5).logit()
        torch.copysign({f}, {f}); {f}.nan_to_num(); {f}.relu(); F.gelu({f}); F.gelu({f}, approximate="tanh")
        F.silu({f}); F.mish({f}); F.elu({f}, {c}); F.leaky_relu({f}, {c}); F.softplus({f}, 2, 1); F.hardtanh({f})
        F.hardsigmoid({f}); F.hardswish({f}); F.softshrink({f}); F.hardshrink({f}); F.logsigmoid({f})
        F.threshold({f}, 0.2, {c}); F.prelu({f}, {f}[:1]); {f}.clamp(-0.5, {c}); {f}.clamp(min={f})
        {f}.clamp_max({c}); torch.maximum({f}, {f}); torch.fmin({f}, {f}); {f}.floor(); {f}.ceil(); {f}.round()
        {f}.round(decimals=1); {f}.trunc(); {f}.frac(); {f}.sign(); {f} % 0.7; {f}.fmod(0.7); {f} // 0.7
        torch.div({f}, 0.7, rounding_mode="trunc"); {f}.detach(); torch.add({f}, {f}, alpha={c})
        torch.sub({f}, {i}, alpha=2); torch.rsub({f}, {f}, alpha={c}); torch.lerp({f}, {f}, {f})
        torch.addcmul({f}, {f}, {f}, value={c}); torch.addcdiv({f}, {f}, {f}.abs() + 1); torch.linalg.cross({f}, {f})
        {f}.sum() * {f}; {f}.mean() - {f}; {f}.prod() + {f}; {f}.amax() * {f}; {f}.min() + {f}
        {f}.max(0).values + {f}; {f}.var() + {f}; {f}.var(0, correction=0, keepdim=True) * {f}; {f}.logsumexp(0) + {f}
        {f}.nansum() + {f}; {f}.norm() * {f}; {f}.norm(1) + {f}; {f}.norm(float("inf")) + {f}; {f}.cumsum(0)
        {f}.cumprod(0); {f}.softmax(0); {f}.log_softmax(0); F.normalize({f} + 0.123, dim=0)
        F.layer_norm({f}, (3,), eps=0.1); {f}.sort().values; {f}.median() + {f}; {f}.diff(prepend={f}[:1])
        F.glu(torch.cat([{f}, {f}])); F.mse_loss({f}, {f}) + {f}; F.mse_loss({f}, {f}, reduction="none")
        F.l1_loss({f}, {f}) * {f}; F.smooth_l1_loss({f}, {f}, reduction="sum") + {f}; F.huber_loss({f}, {f}) + {f}
        F.binary_cross_entropy_with_logits({f}, {f}.sigmoid()) + {f}; F.cross_entropy({f}, {f}.softmax(0)) + {f}
        ({f} @ {f}) * {f}; torch.outer({f}, {f}) @ {f}; {f} @ torch.outer({f}, {f}).tril()
        torch.diag({f}).flip(0) @ {f}; torch.addmv({f}, torch.outer({f}, {f}), {f}, beta={c}, alpha={c})
        torch.outer({f}, {f}).amin(0); torch.outer({f}, {f}).var(1); torch.outer({f}, {f}).diagonal()
        F.linear({f}[None], torch.outer({f}, {f}), {f})[0]; {f}.flip(0); {f}.roll(1); {f}[[{n}, {n}, {n}]]
        {f}[{n}] * {f}; {f}[-1].expand(3); {f}.repeat(2)[1::2]; {f}.repeat_interleave(2)[1:4]
        F.pad({f}, (1, -1), value={c}); {f}.gather(0, torch.tensor([{n}, {n}, {n}]))
        {f}.index_add(0, torch.tensor([{n}, {n}, {n}]), {f}, alpha={c})
        {f}.scatter_add(0, torch.tensor([{n}, {n}, {n}]), {f})
        {f}.index_put((torch.tensor([{n}, {n}]),), {f}[:2], accumulate=True)
        {f}.index_fill(0, torch.tensor([{n}]), {c}); torch.stack({f}.unbind()[::-1]); {f}[{i}.long().abs() % 3]
        {f}[{f}.argmax()[None]] + {f}; torch.where({b}, {f}, {f}); torch.where({b}, {c}, {f})
        {f}.masked_fill({b}, {c}); {b} * {f}; {b}.to(x.dtype); {i} * {f}; {i} + {f}; {i}.to(x.dtype); {i}.to(x.dtype)
        ({i} / 4).to(x.dtype); ({b} * 0.25).to(x.dtype); {i}.to(x.dtype).detach().reciprocal().atan()
        {f}.double().to(x.dtype); {f} * torch.tensor({c}, dtype=torch.float64); {f} * torch.arange(3)
        {f} + torch.linspace(0, 0.3, 3); torch.full_like({f}, {c}); {f} * x.new_tensor([{c}, 0, 1])
        {f}.clone().mul_({c}); {f}.clone().clamp_(min={c}); {f}.clone().tanh_(); {f}.clone().relu_()
        {f}.clone().add_({f}); {f}.clone().masked_fill_({b}, {c}); {f}.clone().copy_({i}); {f}.clone().pow_(2)
        {f}.clone().zero_() + {f}; assign({f}, {n}, {f}[{n}]); assign({f}, slice(1, None), {c})
        assign({f}, [0, 2], {f}[1:]); add_to_view({f}, {f}); torch.func.grad(lambda y: (y.sin() * {f}).sum())({f})
        torch.func.jvp(torch.tanh, ({f} * 1,), ({f} * 1,))[1]
    """,
    "b": """
        {f} > {f}; {f} < {c}; {f} >= {c}; {f} <= {f}; {f} > {c}; {f}.signbit(); {f}.isfinite(); {f}.relu().bool()
        {i} > {k}; {i} == {i}; {i} < {i}; {i} != {k}; {i} >= {c}; {i} < {f}; {i}.bool(); {i} == 1.00000001; {b} & {b}
        {b} | {b}; {b} ^ {b}; ~{b}; {b} + {b}; {b} * {b}; {b} == {b}; {b} > {b}; {b}.logical_xor({i}); {b}.any() & {b}
        {b}.all() | {b}; {b}.sum(dtype=torch.bool) & {b}; {b}.roll(1); torch.where({b}, {b}, {b})
        {b}.clone().logical_and_({b}); {b}.clone().add_({b}); torch.maximum({b}, {b})
        {f}.clone().detach().gt_({c}).bool()
    """,
    "i": """
        {b}.to({d}); {b}.to({d}); {b}.to({d}); {b}.to({d}) * {k}; {b} * {k}; {b} + {k}; {b}.cumsum(0); {b}.sum() + {i}
        {i} + {i}; {i} - {i}; {i} - {i}; {i} * {i}; -{i}; {i}.abs(); {i}.sign(); {i} * {k}; {i} + {k}; {k} - {i}
        {i} ** 2; {i}.to({d}); {i}.to({d}); {i} // 2; {i} % 3; {i} & 3; ~{i}; {i} << 7; {i} >> 1
        2 ** {i}.clamp(0, 40); {i}.cumsum(0, dtype={d}); {i}.sum(dtype={d}) + {i}; {i}.prod() + {i}; {i}.amax() - {i}
        {i}.clamp(1, 100); {i}.flip(0); torch.where({b}, {i}, {i}); torch.where({b}, {k}, 1); torch.minimum({i}, {i})
        torch.add({i}, {i}, alpha=100); ({f}.tanh() * 3 + 3.5).to({d}); {i}.clone().sub_({i}); {i}.clone().mul_({k})
        assign({i}, {n}, 7); {i} * torch.arange(3)
    """,
}
_INTEGERS = (0, 1, 2, 3, -1, -3, 100, 127, 200, 256, 40000, 2**24 + 1)
_FLOATS = ("x", "x", "a[:3]", "a[3:]", "a[::2]", "zeta", "(t + x)")


def assign(tensor, index, value):
    result = tensor.clone()
    result[index] = value
    return result


def add_to_view(tensor, other):
    result = tensor + other
    view = result[1:]
    result.mul_(2)
    view += other[:2]
    return result


def generate_source(seed):
    """Return the source of a random function, in which each statement may use the results of the earlier ones."""
    rng = np.random.default_rng(seed)
    variables, statements = {"f": [], "b": [], "i": []}, []

    def choose(options):
        return options[rng.integers(len(options))]

    class Operands:
        def __init__(self, depth):
            self.depth = depth

        def __getitem__(self, kind):
            if kind in "cknd":
                options = {
                    "c": (0.5, -0.3, 1.25, 2.0, 0.1),
                    "k": _INTEGERS,
                    "n": (0, 1, 2),
                    "d": [f"torch.{name}" for name in INTEGER_DTYPES],
                }
                return f"({choose(options[kind])})"
            if variables[kind] and rng.random() < 0.2:
                return choose(variables[kind])
            if self.depth > 0 and (kind != "f" or rng.random() < 0.6):
                return add_statement(kind, self.depth - (1 if kind == "f" else 0.5))
            leaf = choose(_FLOATS)
            return {"f": leaf, "b": f"({leaf} > 0.2)", "i": f"({leaf} < 0.1).to({self['d']})"}[kind]

    def add_statement(kind, depth):
        template = choose(
            [part.strip() for line in TEMPLATES[kind].strip().splitlines() for part in line.split(";")]
        )
        expression = template.format_map(Operands(depth))
        statements.append(f"{(name := f'{kind}{len(statements)}')} = {expression}")
        variables[kind].append(name)
        return name

    kind = choose("ffffib")
    result = add_statement(kind, 2 if kind == "f" else 1.5)
    statements.append(f"return a[:3] * x.tanh() + a[3:] * {result}.to(x.dtype)")
    return "def phi(t, x, a, zeta):\n" + "".join(f"    {statement}\n" for statement in statements)


def generate_function(seed):
    namespace = {"torch": torch, "F": F, "assign": assign, "add_to_view": add_to_view}
    exec(generate_source(seed), namespace)
    return namespace["phi"]
