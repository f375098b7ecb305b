# A report on my_problem.py. Run it with: mfnode run --cores 2 --configfile examples/my_problem.yaml
base:
  replicates: 32
  problem: {kind: custom, factory: "my_problem.py:build"}
  data: {samples: 32, holdout: 1024}
  prior: {kappa: 4}
  network: {layers: 4, particles: 16}
  training: {sigma: 1, time: 2, step: 0.05}

studies:
  - {kind: contraction}
  - {kind: chaos_particles, levels: [8, 16, 32, 64], reference: 512, long_level: 0}
  - {kind: step_size, refinement: 8}
