"""What one cloud of particles says about its law: its entropy, and whether it has a given score."""

import numpy as np
from scipy.spatial import KDTree
from scipy.special import digamma, gammaln

_NEIGHBOUR = 3


def neighbours_apply(particles: int, params: int) -> bool:
    """The nearest-neighbour estimate's bias grows quickly with p, so it needs many points in few dimensions."""
    return params <= 4 and particles >= 256


def differential_entropy(cloud: np.ndarray) -> float:
    """The Kozachenko-Leonenko estimate of -E log(density), for a cloud [N, p]."""
    count, p = cloud.shape
    radius = KDTree(cloud).query(cloud, [_NEIGHBOUR + 1])[0]
    unit_ball = p / 2 * np.log(np.pi) - gammaln(p / 2 + 1)
    return float(digamma(count) - digamma(_NEIGHBOUR) + unit_ball + p * np.log(radius).mean())


def stein_p_value(clouds: np.ndarray, scores: np.ndarray, draws: int = 999) -> float:
    """A kernel Stein test that each layer of clouds [n, N, p] is drawn from the law with those scores.

    The kernel is the inverse multiquadric. Layers share their noise, so their Stein kernels are summed, and
    the wild bootstrap flips whole particles.
    """
    count, p = clouds.shape[1:]
    total = np.zeros((count, count))
    for x, score in zip(clouds, scores, strict=True):
        width = np.sqrt(x.var(0).sum())
        x, score = x / width, score * width
        norm, along = (x * x).sum(1), score @ x.T
        square = np.maximum(norm[:, None] + norm - 2 * x @ x.T, 0)
        cross = np.diag(along)[:, None] + np.diag(along) - along - along.T
        k2 = 1 / (1 + square)  # the kernel's square
        total += np.sqrt(k2) * (score @ score.T + k2 * (cross + p - 3 * k2 * square))
    np.fill_diagonal(total, 0)
    signs = np.random.default_rng(0).choice([-1.0, 1.0], (draws, count))
    return float((1 + (((signs @ total) * signs).sum(1) >= total.sum()).sum()) / (draws + 1))
