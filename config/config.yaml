# The whole reproduction. docs/config.md lists every key, and docs/method.md explains the regimes.
# Each study draws its own random numbers from `seed` and its name, and is sized to be decided on any seed.
base:
  seed: 0
  replicates: 16
  problem: {kind: regression, dim: 1}
  data: {samples: population, holdout: population}
  network: {layers: 4, particles: 32}

regimes:
  bounded:  # every hypothesis is proved, and the step meets (21)
    problem: {kind: bounded}
    prior: {kappa: 64}
    training: {sigma: 0.465, time: 0.8, step: 0.004}
  contractive:  # a strong prior: no sampled L refutes sigma^2 kappa > 4L
    prior: {kappa: 64, mean: {a1: 0, a2: 1.5, b: 0.5}}
    training: {sigma: 0.35355339, time: 2, step: 0.02}
  nonlinear:  # the data shape the optimum, and sigma^2 kappa > 4L is violated
    prior: {kappa: 4}
    training: {sigma: 0.70710678, time: 8, step: 0.05}
  linear_quadratic:  # every error is known exactly
    problem: {kind: linear_quadratic}
    prior: {kappa: 2}
    training: {sigma: 0.8, time: 4, step: 0.1}

# Theorems 3, 6 and 7 do not need (21), so their studies of `bounded` take longer steps.
studies:
  - {name: descent_bounded, kind: descent, regime: bounded, set: {replicates: 96, network: {particles: 1024, layers: 2}, training: {time: 0.32, step: 0.01}}}
  - {name: descent, kind: descent, regime: nonlinear, set: {replicates: 48, network: {particles: 1024, layers: 2}, training: {time: 1.2, step: 0.025}}}
  - {name: descent_noiseless_bounded, label: "bounded, no noise", kind: descent, regime: bounded, set: &noiseless {training: {sigma: 0, time: 2, step: 0.02}}}
  - {name: descent_noiseless, label: "p = 80, no noise", kind: descent, regime: nonlinear, set: {problem.dim: 8, data.samples: 64, training: {sigma: 0, time: 2, step: 0.02}}}

  - {name: gibbs_bounded, kind: gibbs, regime: bounded, set: {network.particles: 1024, training.time: 1.2, training.step: 0.01}}
  - {name: gibbs_nonlinear, kind: gibbs, regime: nonlinear, set: {network.particles: 1024, training.time: 16}}
  - {name: gibbs_linear_quadratic, kind: gibbs, regime: linear_quadratic, set: {network: {particles: 1024, layers: 8}, training: {time: 6, step: 0.05}}}

  - {name: contraction_bounded, kind: contraction, regime: bounded}
  - {name: contraction_contractive, kind: contraction, regime: contractive}
  - {name: contraction_nonlinear, kind: contraction, regime: nonlinear}

  - {name: chaos_particles_bounded, kind: chaos_particles, regime: bounded, levels: &widths [8, 16, 32, 64], reference: 512, set: {replicates: 96, training.step: 0.02}}
  - {name: chaos_particles_nonlinear, kind: chaos_particles, regime: nonlinear, levels: *widths, reference: 512, set: {replicates: 64, training.step: 0.1}}
  - {name: chaos_particles_linear_quadratic, kind: chaos_particles, regime: linear_quadratic, levels: *widths, reference: 512, long_level: 0, set: {replicates: 128}}

  - {name: chaos_samples_bounded, kind: chaos_samples, regime: bounded, levels: &samples [8, 32, 128, 512], constant_runs: 128, set: {replicates: 256, network.particles: 8, training: {time: 1.2, step: 0.02}}}
  - {name: chaos_samples_nonlinear, kind: chaos_samples, regime: nonlinear, constant_runs: 0, set: {replicates: 256, network.particles: 16, training.step: 0.1}}
  - {name: chaos_samples_linear_quadratic, kind: chaos_samples, regime: linear_quadratic, levels: [4, 8, 16, 32, 64], long_level: 0, set: {replicates: 1536, network.particles: 4}}

  - {name: step_size_bounded, kind: step_size, regime: bounded, refinement: 8, set: {training.time: 0.4}}
  - {name: step_size_decreasing, label: "decreasing steps", kind: step_size, regime: bounded, refinement: 8, set: {training: {time: 0.4, step_decay: 2}}}
  - {name: step_size_nonlinear, kind: step_size, regime: nonlinear, refinement: 8, set: {training.time: 4}}
  - {name: step_size_linear_quadratic, kind: step_size, regime: linear_quadratic, refinement: 8, set: {training.time: 2, replicates: 128}}
  - {name: step_size_minibatch, label: "minibatches", kind: step_size, regime: contractive, refinement: 4, set: {replicates: 384, network.particles: 8, data.samples: 16, training: {time: 0.4, step: 0.01, minibatch: 1}}}

  - {name: depth_bounded, kind: depth, regime: bounded, levels: &depths [4, 8, 16, 32], set: {training.time: 0.4}}
  - {name: depth_rough_bounded, label: "bounded, rough start", kind: depth, regime: bounded, levels: *depths, start: rough, set: {training.time: 0.2}}
  - {name: depth_nonlinear, kind: depth, regime: nonlinear, levels: *depths}

  - {name: cost_sampling_bounded, kind: cost_sampling, regime: bounded, set: {replicates: 2048}}
  - {name: cost_sampling_nonlinear, kind: cost_sampling, regime: nonlinear, set: {replicates: 2048}}

  - {name: generalisation_bounded, kind: generalisation, regime: bounded, particles: *widths, reference: 1024, samples: *samples, constant_runs: 128, set: {replicates: 48, network.particles: 16, training.time: 1.2}}
  - {name: generalisation, kind: generalisation, regime: nonlinear, reference: 1024, samples: [32, 128, 512], data_sets: 384, constant_runs: 0, set: {replicates: 64, network.particles: 16, training.step: 0.1}}
  - {name: generalisation_linear_quadratic, kind: generalisation, regime: linear_quadratic, particles: *widths, reference: 1024, samples: [8, 32, 128], data_sets: 1024, constant_runs: 0, set: {replicates: 48, training.time: 2.4}}

  - {name: conditional, kind: conditional, regime: nonlinear, levels: [64, 256, 1024], epsilon: 0.4, set: {replicates: 384, prior.kappa: 1, training: {sigma: 0.3, time: 4}, network.particles: 16}}

  - {name: dimension, kind: dimension, regime: nonlinear, levels: [16, 32, 64, 128], reference: 1024, set: {replicates: 48, problem.nodes: 16, network.layers: 1, training: {time: 1, step: 0.1}}}

  - {name: moments_bounded, kind: moments, regime: bounded, set: {training.step: 0.02}}
  - {name: moments_nonlinear, kind: moments, regime: nonlinear}

  - {name: lipschitz_bounded, kind: lipschitz, regime: bounded}
  - {name: lipschitz_contractive, kind: lipschitz, regime: contractive}
  - {name: lipschitz_nonlinear, kind: lipschitz, regime: nonlinear}

  - {name: picard_bounded, kind: picard, regime: bounded, set: {training.step: 0.02}}
  - {name: picard_contractive, kind: picard, regime: contractive}

  - {name: explore_nonlinear, kind: explore, regime: nonlinear, set: {replicates: 4, network.particles: 64}}

  - name: sweep_sigma  # S grows as 1 / sigma^2, the prior's time scale, and h as far as the data's pull allows
    label: the noise σ
    kind: sweep
    regime: nonlinear
    set: {replicates: 8, data.samples: 32, network.particles: 256}
    key: training.sigma
    levels: [0.5, 0.7, 1.0, 1.4]
    along: {training.time: [16, 8, 4, 2], training.step: [0.05, 0.05, 0.025, 0.0125]}

  - {name: schemes, kind: schemes, regime: nonlinear, set: {replicates: 32, network.particles: 1024, training.time: 160}}

  - name: chizat  # a published experiment: each replicate is a data set of ten points
    kind: chizat
    set:
      replicates: 64
      problem: {kind: chizat}
      data: {samples: 10, holdout: 0}
      prior: {kappa: 0.1}
      training: {sigma: 0, step: 10, time: 1000}
  - {name: width_nonlinear, kind: width, regime: nonlinear, set: {training.time: 4}}

  # Controls. Each breaks one thing, and a test that can see its claim must then fail.
  - name: control_uncoupled
    label: "uncoupled runs"
    kind: chaos_particles
    regime: contractive
    role: control
    breaks: The reference has other starting points and other noise.
    because: Two independent particles stay apart, however many others there are.
    coupled: false
    levels: *widths
    reference: 256
    long_level: 0
  - name: control_layer_noise
    label: "noise for each layer"
    kind: depth
    regime: contractive
    role: control
    breaks: Each layer has a Brownian motion of its own.
    because: The trained control is then not continuous in depth, so finer layers come no nearer to it.
    reference: 64
    set: {training.noise: per_layer}
  - name: control_weak_regularisation
    label: "weak regularisation"
    kind: chaos_particles
    regime: nonlinear
    role: control
    breaks: The noise is so low that λ is far under 0.
    because: Coupled systems then drift apart, so the error is not uniform in training time.
    levels: null
    set: {replicates: 32, training: {sigma: 0.35, time: 20, step: 0.1}}
  - &descent_control
    name: control_descent_no_drift
    label: "Theorem 3, no drift"
    kind: descent
    regime: bounded
    role: control
    breaks: &removed The data's drift is removed from training.
    because: The cost then does not fall, whatever the dissipation.
    set: {<<: *noiseless, training.drift_scale: 0}
  - <<: *descent_control
    name: control_descent_reversed
    label: "Theorem 3, reversed drift"
    breaks: &reversed The data's drift is reversed in training.
    because: The cost then rises.
    set: {<<: *noiseless, training.drift_scale: -1}
  - &gibbs_control
    name: control_gibbs_no_drift
    label: "Theorem 6, no drift"
    kind: gibbs
    regime: bounded
    role: control
    breaks: *removed
    because: The particles then stay at the prior, whose cost is above the optimum's.
    set: &short {network.particles: 256, training: {time: 1.2, step: 0.04}, training.drift_scale: 0}
  - <<: *gibbs_control
    name: control_gibbs_reversed
    label: "Theorem 6, reversed drift"
    breaks: *reversed
    because: The particles then settle on the far side of the prior from the optimum.
    set: {<<: *short, training.drift_scale: -1}
  - &samples_control
    name: control_samples_no_drift
    label: "Theorem 7, no drift"
    kind: chaos_samples
    regime: bounded
    role: control
    breaks: *removed
    because: A sample then does not move the particles, so the constant of 1/N₁ is 0.
    levels: null
    long_level: 0
    constant_runs: 32
    set: *short
  - <<: *samples_control
    name: control_samples_reversed
    label: "Theorem 7, reversed drift"
    breaks: *reversed
    because: A sample then moves the particles the opposite way to its predicted influence.
    set: {<<: *short, training.drift_scale: -1}
  - &cost_control
    name: control_generalisation_no_drift
    label: "Theorem 9, no drift"
    kind: generalisation
    regime: bounded
    role: control
    breaks: *removed
    because: A sample then does not move the population cost, so the constant of 1/N₁ is 0.
    sweeps: false
    constant_runs: 32
    set: *short
  - <<: *cost_control
    name: control_generalisation_reversed
    label: "Theorem 9, reversed drift"
    breaks: *reversed
    because: A sample then moves the population cost the opposite way to its predicted influence.
    set: {<<: *short, training.drift_scale: -1}

  # Real data and Example 3, beside baselines. These runs stop far from the optimum: they are fits, not samples of it.
  - name: penguin_mass
    label: "Penguins: body mass"
    quantity: body mass (g)
    about: &palmer "Penguins measured near Palmer Station, Antarctica, by Kristen Gorman, and published by Horst, Hill and Gorman (CC0)."
    kind: prediction
    set: &table
      replicates: 10
      problem: {kind: regression}
      data: &penguins {file: data/penguins.csv, target: body_mass_g, holdout: null, folds: 5, linear_start: true}
      prior: {kappa: 1}
      init: {scale: {a1: 0, a2: 0.4, b: 0.5}}
      network: {horizon: 4}
      training: {scheme: underdamped, sigma: 0.005, friction: 0.15, step: 0.3, time: 19.2}
  - name: penguin_species
    label: "Penguins: species"
    quantity: species
    about: *palmer
    kind: prediction
    set:
      <<: *table
      problem: {kind: classification}
      data: {<<: *penguins, target: species}
  - name: paths
    label: "Synthetic paths, causal"
    kind: prediction
    set: &series
      replicates: 4
      problem: {kind: interpolation, extra_states: 2}
      data: {samples: 1024, holdout: 512}
      prior: {kappa: 1}
      init: {scale: {a1: 0, a2: 0.7, a3: 0.5, b: 0.5}}
      network: {horizon: 4, layers: 16, particles: 16}
      training: {scheme: underdamped, sigma: 0.005, friction: 0.15, step: 0.2, time: 192, minibatch: 128}
  - {name: paths_offline, label: "Synthetic paths, offline", kind: prediction, set: {<<: *series, problem.input: offline}}
  - name: co2
    label: "Mauna Loa CO₂, causal"
    quantity: &ppmv CO₂ (ppmv)
    about: &mauna_loa "Weekly CO₂ at Mauna Loa, 1958 to 2001, from Keeling and Whorf."
    kind: prediction
    set: &co2
      <<: *series
      data: {file: data/co2.csv, time: date, target: co2, holdout: 0.2, linear_start: true}
      training.time: 64
  - {name: co2_offline, label: "Mauna Loa CO₂, offline", quantity: *ppmv, about: *mauna_loa, kind: prediction, set: {<<: *co2, problem.input: offline}}
