"""Elementary functions of tiles over the whole line, with torch's infinities and NaNs.

Each is within a few roundings of the exact value. For `power`, that is of its logarithm.
"""

import math
from collections.abc import Callable

import numpy as np

from mfnode.kernels.cpu.tiles import (
    Tile,
    clipped,
    exponent,
    intrinsic,
    mended,
    nearest,
    negated_if_odd,
    polynomial,
    power_of_two,
    where,
)

OF_TORCH = ("exp", "expm1", "log", "log2", "log10", "log1p", "sin", "cos", "atan", "erf", "tanh")
NAMES = (*OF_TORCH, "rough_tanh", "moderate_expm1", "softplus")
Terms = tuple[tuple[float, ...], ...]  # of a polynomial, for float32 and for float64


def _series(term: Callable[[int], float], *counts: int) -> Terms:
    return tuple(tuple(map(term, range(count))) for count in counts)


def _interpolated(function: Callable[[float], float], *counts: int) -> Terms:
    """Through Chebyshev's points in [-1, 1]."""
    points = map(np.polynomial.chebyshev.chebpts1, counts)
    return tuple(
        tuple(np.linalg.solve(np.vander(u, increasing=True), list(map(function, u)))) for u in points
    )


_EXPM1 = _series(lambda k: 1 / math.factorial(k + 1), 7, 13)
_SIN = _series(lambda k: (-1) ** k / math.factorial(2 * k + 1), 7, 11)
_ATANH = _series(lambda k: 2 / (2 * k + 1), 7, 17)
_ATAN = _interpolated(lambda u: math.atan(x := math.sqrt((1 + u) / 2)) / x, 10, 22)
_ERF = _series(lambda k: 2 / math.sqrt(math.pi) * (-1) ** k / math.factorial(k) / (2 * k + 1), 10, 18)
_ERFC = _interpolated(lambda u: math.erfc(x := 48 / (5 * u + 11) - 2) * math.exp(x * x), 7, 16)  # on [1, 6]
# tanh(x) = x P(x^2) / Q(x^2) on [-8.5, 8.5], a minimax fit with relative error 2.6e-7.
_P = (1.0, 0.128864744, 0.00290868825, 1.09685805e-05)
_Q = (1.0, 0.462196816, 0.0236429253, 0.000232666281, 2.31226439e-07)
_ABOVE, _BELOW = (tuple(term / _P[-1] for term in terms) for terms in (_P, _Q))  # monic: one product fewer
# Constants as sums that begin with short terms, whose whole multiples are exact.
_LOG2 = 0.693359375, -2.1219444005469057e-4
_PI = 3.140625, 9.675025939941406e-4, 1.5099579909783765e-7


def _polynomial(x: Tile, terms: Terms) -> Tile:
    return polynomial(x, terms[0] if x.is_single else terms[1])


def _scaled(x: Tile, k: Tile) -> Tile:
    """x 2^k, in two factors so that it overflows and underflows as a product does."""
    half = nearest(0.5 * k)
    return x * power_of_two(half) * power_of_two(k - half)


def _split_exp(x: Tile) -> tuple[Tile, Tile]:
    """k and q with exp(x) = 2^k (1 + q)."""
    k = nearest(x * (1 / math.log(2)))
    rest = x - k * _LOG2[0] - k * _LOG2[1]
    return k, rest * _polynomial(rest, _EXPM1)


def exp(x: Tile) -> Tile:
    limit = 110.0 if x.is_single else 750.0
    k, q = _split_exp(clipped(x, -limit, limit))
    return _scaled(1.0 + q, k)


def moderate_expm1(x: Tile) -> Tile:
    """exp(x) - 1 for x clipped to [-40, 40]."""
    k, q = _split_exp(clipped(x, -40, 40))
    scale = power_of_two(k)
    return scale * q + (scale - 1.0)


def expm1(x: Tile) -> Tile:
    return where(x > 40.0, exp(x), moderate_expm1(x))


def log_of_ratio(z: Tile) -> Tile:
    """log((1 + z) / (1 - z)), for |z| up to 1/3."""
    return z * _polynomial(z * z, _ATANH)


def log(x: Tile) -> Tile:
    small = x < 1e-30  # it may be subnormal
    normal = where(small, x * 2.0**64, x)
    k = exponent(normal)
    m = _scaled(normal, -k)
    k = where(small, k - 64.0, k)
    value = k * _LOG2[0] + (k * _LOG2[1] + log_of_ratio((m - 1.0) / (m + 1.0)))
    return where(x > 0.0, where(x < math.inf, value, x), where(x == 0.0, -math.inf, math.nan))


def log2(x: Tile) -> Tile:
    return log(x) / math.log(2)


def log10(x: Tile) -> Tile:
    return log(x) / math.log(10)


def log1p(x: Tile) -> Tile:
    """The second term makes up for what 1 + x rounds away."""
    u = 1.0 + x
    return log(u) + where(abs(x) < 1.0, (x - (u - 1.0)) / u, 0.0)


def _alternating(k: Tile) -> Tile:
    """(-1)^k, for whole k."""
    return 1.0 - 2.0 * abs(k - 2.0 * nearest(0.5 * k))


def softplus(x: Tile) -> Tile:
    e = 1.0 + moderate_expm1(-abs(x))
    return clipped(x, low=0) + log_of_ratio(e / (e + 2.0))


def power(x: Tile, y: Tile) -> Tile:
    size = where(y == 0.0, 1.0, where(abs(x) == 1.0, 1.0, exp(y * log(abs(x)))))
    signed = where(_alternating(y) == -1.0, where(x + 1.0 / x < 0.0, -size, size), size)
    return where((x < 0.0) * (x > -math.inf) * (y != nearest(y)), math.nan, signed)


def _sin_from(name: str, x: Tile, turns: Tile, k: Tile) -> Tile:
    """(-1)^k sin(x - turns pi), for the `turns` that brings x within pi / 2.

    Far out, three terms of pi are too few, and the C library's function of this name takes over.
    """
    rest = negated_if_odd(x - turns * _PI[0] - turns * _PI[1] - turns * _PI[2], k)
    near = clipped(rest * _polynomial(rest * rest, _SIN), -1, 1)
    return mended(abs(x) > (1e4 if x.is_single else 1e6), lambda: intrinsic(name, x), near)


def sin(x: Tile) -> Tile:
    k = nearest(x * (1 / math.pi))
    return _sin_from("sin", x, k, k)


def cos(x: Tile) -> Tile:
    k = nearest(x * (1 / math.pi) + 0.5)
    return _sin_from("cos", x, k - 0.5, k)


def atan(x: Tile) -> Tile:
    far = abs(x) > 1.0
    z = where(far, 1.0 / x, x)
    near = z * _polynomial(2.0 * z * z - 1.0, _ATAN)
    return where(far, where(x > 0.0, math.pi / 2, -math.pi / 2) - near, near)


def erf(x: Tile) -> Tile:
    size = clipped(abs(x), high=6)
    far = 1.0 - exp(-size * size) * _polynomial(9.6 / (size + 2.0) - 2.2, _ERFC)
    return where(size < 1.0, x * _polynomial(x * x, _ERF), where(x < 0.0, -far, far))


def rough_tanh(x: Tile) -> Tile:
    """In float32 it may pass 1 by a rounding, or stop that short of it."""
    if not x.is_single:
        e = moderate_expm1(x + x)
        return e / (e + 2.0)
    x = clipped(x, -8.5, 8.5)
    return x * polynomial(x * x, _ABOVE) / polynomial(x * x, _BELOW)


def tanh(x: Tile) -> Tile:
    return clipped(where(abs(x) > (8.5 if x.is_single else 20.0), x, rough_tanh(x)), -1, 1)
