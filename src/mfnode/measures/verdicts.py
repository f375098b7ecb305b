"""The verdict rule. docs/method.md states it in words.

Support takes a 95% interval. A miss takes the strict one, of four standard errors or Student's equivalent, since
a report has a hundred rows and one false miss would mislead.
"""

import math

from mfnode.measures.estimates import STRICT, Estimate

CONFIRMED, SHARPER, INCONCLUSIVE, NOT_APPLICABLE = "confirmed", "sharper", "inconclusive", "not applicable"
# The rules here give a miss as `contradicted`. A row whose hypotheses are not proved turns it into `fails here`.
CONTRADICTED, FAILS_HERE = "contradicted", "fails here"
SUPPORT, MISSES = (CONFIRMED, SHARPER), (CONTRADICTED, FAILS_HERE)
RESOLUTION = 0.1  # an identity is confirmed only to a tolerance under this share of its value


def rate(estimate: Estimate, expected: float, margin: float, faster: int) -> str:
    """A guaranteed rate. `faster` is +1 if a larger value means faster convergence, and -1 if a smaller does."""
    if not math.isfinite(estimate.value + estimate.error):
        return INCONCLUSIVE
    low, high = sorted(faster * (end - expected) for end in estimate.interval)
    least, most = sorted(faster * (end - expected) for end in estimate.within(STRICT))
    if least > margin:
        return SHARPER
    if most < -margin:
        return CONTRADICTED
    is_close = abs(estimate.value - expected) <= margin and (high - low) / 2 < margin
    return CONFIRMED if is_close or low >= -margin else INCONCLUSIVE


def identity(estimate: Estimate, expected: float, discretisation: float = 0.0) -> str:
    if not math.isfinite(estimate.value + estimate.error + expected + discretisation):
        return INCONCLUSIVE
    least, most = estimate.within(STRICT)
    if not least - discretisation <= expected <= most + discretisation:
        return CONTRADICTED
    tolerance = 4 * estimate.error + discretisation
    is_close = abs(estimate.value - expected) <= tolerance <= RESOLUTION * abs(expected)
    return CONFIRMED if is_close else INCONCLUSIVE


def at_most(estimate: Estimate, bound: float) -> str:
    if not math.isfinite(estimate.value + estimate.error):
        return INCONCLUSIVE
    if estimate.within(STRICT)[0] > bound:
        return CONTRADICTED
    return CONFIRMED if estimate.interval[1] <= bound else INCONCLUSIVE
