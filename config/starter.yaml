# Run it with: mfnode run --cores 2
# For every study, sized to your own problem, use instead: mfnode init --problem my_problem.py:build
base:  # every study inherits this run spec
  replicates: 32
  problem: {kind: regression, dim: 1}  # or {kind: custom, factory: "my_problem.py:build"}
  data: {samples: 32, holdout: 1024}
  prior: {kappa: 4}
  network: {layers: 4, particles: 16}
  training: {sigma: 1, time: 2, step: 0.05}

studies:
  - {kind: contraction}
  - {kind: chaos_particles, levels: [8, 16, 32, 64], reference: 512, long_level: 0}
  - {kind: chaos_samples, levels: [8, 16, 32, 64], long_level: 0, set: {replicates: 256}}
  - {kind: step_size, refinement: 8}
