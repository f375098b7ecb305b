# A miniature of the reproduction, for a quick check that everything works.
base:
  replicates: 16
  problem: {kind: regression, dim: 1}
  data: {samples: population, holdout: population}
  prior: {kappa: 64, mean: {a1: 0, a2: 1.5, b: 0.5}}
  network: {layers: 4, particles: 16}
  training: {sigma: 0.35355339, time: 0.8, step: 0.02}

regimes:
  linear_quadratic:
    problem: {kind: linear_quadratic}
    prior: {kappa: 2, mean: 0}
    network: {particles: 512}
    training: {sigma: 0.8, time: 5, step: 0.05}

studies:
  - {kind: contraction}
  - {kind: chaos_particles, levels: [8, 16, 32, 64], reference: 512, long_level: 0, set: {replicates: 64}}
  - {kind: chaos_samples, long_level: 0, constant_runs: 0, set: {replicates: 384}}
  - {kind: step_size, refinement: 8}
  - {kind: gibbs, regime: linear_quadratic}
  - {kind: explore, set: {replicates: 2}}
