# Example 1: with one particle and no noise, this is gradient descent on an ordinary residual network,
#     x[k + 1] = x[k] + (T / n) a1[k] * tanh(a2[k] x[k] + b[k]).
# Run it with: mfnode train examples/resnet.yaml -o resnet.nc
replicates: 4
problem: {kind: regression, dim: 2}
data: {samples: 256, holdout: 1024}
prior: {kappa: 1}  # at sigma = 0 it only draws the starting weights
network: {layers: 8, particles: 1}
training: {sigma: 0, time: 40, step: 0.1, checkpoint_every: 40}
