from mfnode.prices.gradients import separable

gradient = separable
