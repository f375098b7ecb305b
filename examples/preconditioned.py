"""A scheme of your own. Use it with `training: {scheme: "examples/preconditioned.py:Preconditioned"}`."""

import math

import mfnode


class Preconditioned(mfnode.Scheme):
    """Langevin dynamics in which each parameter moves in proportion to the cloud's variance in it.

    So stiff and slack parameters relax alike, whatever their units. The variance depends on the particles, and
    `divergence` is the term that then keeps the invariant law that of (15). It needs a few particles.
    """

    def stable_step(self, stiffness):
        return 4 / self.sigma**2  # under the prior the variance is 1 / kappa, so kappa cancels

    def step(self, state, force, h, z, z_next):
        theta = state.theta  # [system, layer, particle, param]
        centred = theta - theta.mean(2, keepdim=True)
        variance = centred.square().mean(2, keepdim=True)
        divergence = self.sigma**2 * centred / theta.shape[2]
        noise = self.sigma * math.sqrt(h) * variance.sqrt() * z
        return mfnode.State(theta + h * (divergence - variance * force) + noise)
