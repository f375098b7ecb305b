# The reproduction's studies at sizes for a cluster or a GPU: more replicates, wider levels, more layers.
# `snakemake -n --configfile config/large.yaml` prints the time, memory and disk that it needs.
base: {seed: 0, replicates: 64, problem: {kind: regression, dim: 1}, data: {samples: population, holdout: population}, network: {layers: 8, particles: 64}}

regimes:
  bounded: {problem: {kind: bounded}, prior: {kappa: 64}, training: {sigma: 0.465, time: 0.8, step: 0.004}}
  contractive: {prior: {kappa: 64, mean: {a1: 0, a2: 1.5, b: 0.5}}, training: {sigma: 0.35355339, time: 2, step: 0.02}}
  nonlinear: {prior: {kappa: 4}, training: {sigma: 0.70710678, time: 8, step: 0.05}}
  linear_quadratic: {problem: {kind: linear_quadratic}, prior: {kappa: 2}, training: {sigma: 0.8, time: 4, step: 0.1}}

studies:
  - {name: descent_bounded, kind: descent, regime: bounded, set: {replicates: 192, network: {particles: 1024, layers: 2}, training: {time: 0.32, step: 0.01}}}
  - {name: descent, kind: descent, regime: nonlinear, set: {replicates: 96, network: {particles: 1024, layers: 2}, training: {time: 1.2, step: 0.025}}}
  - {name: descent_noiseless_bounded, label: 'bounded, no noise', kind: descent, regime: bounded, set: {training: {sigma: 0, time: 2, step: 0.02}}}
  - {name: descent_noiseless, label: 'p = 80, no noise', kind: descent, regime: nonlinear, set: {problem: {dim: 8}, data: {samples: 64}, training: {sigma: 0, time: 2, step: 0.02}}}
  - {name: gibbs_bounded, kind: gibbs, regime: bounded, set: {network: {particles: 4096}, training: {time: 1.2, step: 0.01}}}
  - {name: gibbs_nonlinear, kind: gibbs, regime: nonlinear, set: {network: {particles: 4096}, training: {time: 16}}}
  - {name: gibbs_linear_quadratic, kind: gibbs, regime: linear_quadratic, set: {network: {particles: 1024, layers: 8}, training: {time: 6, step: 0.05}}}
  - {name: contraction_bounded, kind: contraction, regime: bounded}
  - {name: contraction_contractive, kind: contraction, regime: contractive}
  - {name: contraction_nonlinear, kind: contraction, regime: nonlinear}
  - {name: chaos_particles_bounded, kind: chaos_particles, regime: bounded, levels: [8, 16, 32, 64, 128, 256], reference: 4096, long_level: 128, set: {replicates: 192, training: {step: 0.02}}}
  - {name: chaos_particles_nonlinear, kind: chaos_particles, regime: nonlinear, levels: [8, 16, 32, 64, 128, 256], reference: 4096, long_level: 128, set: {replicates: 128, training: {step: 0.1}}}
  - {name: chaos_particles_linear_quadratic, kind: chaos_particles, regime: linear_quadratic, levels: [8, 16, 32, 64, 128, 256], reference: 4096, long_level: 128, set: {replicates: 256}}
  - {name: chaos_samples_bounded, kind: chaos_samples, regime: bounded, levels: [16, 64, 256, 1024, 4096], constant_runs: 128, long_level: 256, set: {replicates: 512, network: {particles: 8}, training: {time: 1.2, step: 0.02}}}
  - {name: chaos_samples_nonlinear, kind: chaos_samples, regime: nonlinear, constant_runs: 0, levels: [16, 64, 256, 1024, 4096], long_level: 256, set: {replicates: 512, network: {particles: 16}, training: {step: 0.1}}}
  - {name: chaos_samples_linear_quadratic, kind: chaos_samples, regime: linear_quadratic, levels: [16, 64, 256, 1024, 4096], long_level: 256, set: {replicates: 3072, network: {particles: 4}}}
  - {name: step_size_bounded, kind: step_size, regime: bounded, refinement: 8, set: {training: {time: 0.4}}}
  - {name: step_size_decreasing, label: decreasing steps, kind: step_size, regime: bounded, refinement: 8, set: {training: {time: 0.4, step_decay: 2}}}
  - {name: step_size_nonlinear, kind: step_size, regime: nonlinear, refinement: 8, set: {training: {time: 4}}}
  - {name: step_size_linear_quadratic, kind: step_size, regime: linear_quadratic, refinement: 8, set: {training: {time: 2}, replicates: 256}}
  - {name: step_size_minibatch, label: minibatches, kind: step_size, regime: contractive, refinement: 4, set: {replicates: 768, network: {particles: 8}, data: {samples: 16}, training: {time: 0.4, step: 0.01, minibatch: 1}}}
  - {name: depth_bounded, kind: depth, regime: bounded, levels: [4, 8, 16, 32], reference: 512, set: {training: {time: 0.4}}}
  - {name: depth_rough_bounded, label: 'bounded, rough start', kind: depth, regime: bounded, levels: [4, 8, 16, 32], start: rough, reference: 512, set: {training: {time: 0.2}}}
  - {name: depth_nonlinear, kind: depth, regime: nonlinear, levels: [4, 8, 16, 32], reference: 512}
  - {name: cost_sampling_bounded, kind: cost_sampling, regime: bounded, set: {replicates: 4096}}
  - {name: cost_sampling_nonlinear, kind: cost_sampling, regime: nonlinear, set: {replicates: 4096}}
  - {name: generalisation_bounded, kind: generalisation, regime: bounded, particles: [8, 16, 32, 64, 128, 256], reference: 4096, samples: [8, 32, 128, 512], constant_runs: 128, data_sets: 2048, set: {replicates: 96, network: {particles: 16}, training: {time: 1.2}}}
  - {name: generalisation, kind: generalisation, regime: nonlinear, reference: 4096, samples: [32, 128, 512], data_sets: 2048, constant_runs: 0, particles: [8, 16, 32, 64, 128, 256], set: {replicates: 128, network: {particles: 16}, training: {step: 0.1}}}
  - {name: generalisation_linear_quadratic, kind: generalisation, regime: linear_quadratic, particles: [8, 16, 32, 64, 128, 256], reference: 4096, samples: [8, 32, 128], data_sets: 2048, constant_runs: 0, set: {replicates: 96, training: {time: 2.4}}}
  - {name: conditional, kind: conditional, regime: nonlinear, levels: [64, 256, 1024], epsilon: 0.4, set: {replicates: 768, prior: {kappa: 1}, training: {sigma: 0.3, time: 4}, network: {particles: 16}}}
  - {name: dimension, kind: dimension, regime: nonlinear, levels: [32, 64, 128, 256], reference: 2048, dims: [1, 2, 4, 8, 12], set: {replicates: 48, problem: {nodes: 128}, network: {layers: 4}, training: {time: 4, step: 0.05}}}
  - {name: moments_bounded, kind: moments, regime: bounded, set: {training: {step: 0.02}}}
  - {name: moments_nonlinear, kind: moments, regime: nonlinear}
  - {name: lipschitz_bounded, kind: lipschitz, regime: bounded}
  - {name: lipschitz_contractive, kind: lipschitz, regime: contractive}
  - {name: lipschitz_nonlinear, kind: lipschitz, regime: nonlinear}
  - {name: picard_bounded, kind: picard, regime: bounded, set: {training: {step: 0.02}}}
  - {name: picard_contractive, kind: picard, regime: contractive}
  - {name: explore_nonlinear, kind: explore, regime: nonlinear, set: {replicates: 4, network: {particles: 64}}}
  - {name: sweep_sigma, label: the noise σ, kind: sweep, regime: nonlinear, key: training.sigma, levels: [0.5, 0.7, 1.0, 1.4], along: {training.time: [16, 8, 4, 2], training.step: [0.05, 0.05, 0.025, 0.0125]}, set: {replicates: 16, data: {samples: 32}, network: {particles: 256}}}
  - {name: schemes, kind: schemes, regime: nonlinear, levels: [0.05, 0.1, 0.2, 0.4], set: {replicates: 64, network: {particles: 4096}, training: {time: 800}}}
  - {name: chizat, kind: chizat, set: {replicates: 128, problem: {kind: chizat}, data: {samples: 10, holdout: 0}, prior: {kappa: 0.1}, training: {sigma: 0, step: 10, time: 1000}}}
  - {name: width_nonlinear, kind: width, regime: nonlinear, set: {training: {time: 4}}}
  - {name: control_uncoupled, label: uncoupled runs, kind: chaos_particles, regime: contractive, role: control, breaks: The reference has other starting points and other noise., because: 'Two independent particles stay apart, however many others there are.', coupled: false, levels: [8, 16, 32, 64], reference: 256, long_level: 0}
  - {name: control_layer_noise, label: noise for each layer, kind: depth, regime: contractive, role: control, breaks: Each layer has a Brownian motion of its own., because: 'The trained control is then not continuous in depth, so finer layers come no nearer to it.', reference: 64, set: {training: {noise: per_layer}}}
  - {name: control_weak_regularisation, label: weak regularisation, kind: chaos_particles, regime: nonlinear, role: control, breaks: The noise is so low that λ is far under 0., because: 'Coupled systems then drift apart, so the error is not uniform in training time.', levels: null, set: {replicates: 32, training: {sigma: 0.35, time: 20, step: 0.1}}}
  - {name: control_descent_no_drift, label: 'Theorem 3, no drift', kind: descent, regime: bounded, role: control, breaks: The data's drift is removed from training., because: 'The cost then does not fall, whatever the dissipation.', set: {training: {sigma: 0, time: 2, step: 0.02, drift_scale: 0}}}
  - {name: control_descent_reversed, label: 'Theorem 3, reversed drift', kind: descent, regime: bounded, role: control, breaks: The data's drift is reversed in training., because: The cost then rises., set: {training: {sigma: 0, time: 2, step: 0.02, drift_scale: -1}}}
  - {name: control_gibbs_no_drift, label: 'Theorem 6, no drift', kind: gibbs, regime: bounded, role: control, breaks: The data's drift is removed from training., because: 'The particles then stay at the prior, whose cost is above the optimum''s.', set: {network: {particles: 256}, training: {time: 1.2, step: 0.04, drift_scale: 0}}}
  - {name: control_gibbs_reversed, label: 'Theorem 6, reversed drift', kind: gibbs, regime: bounded, role: control, breaks: The data's drift is reversed in training., because: The particles then settle on the far side of the prior from the optimum., set: {network: {particles: 256}, training: {time: 1.2, step: 0.04, drift_scale: -1}}}
  - {name: control_samples_no_drift, label: 'Theorem 7, no drift', kind: chaos_samples, regime: bounded, role: control, breaks: The data's drift is removed from training., because: 'A sample then does not move the particles, so the constant of 1/N₁ is 0.', levels: null, long_level: 0, constant_runs: 32, set: {network: {particles: 256}, training: {time: 1.2, step: 0.04, drift_scale: 0}}}
  - {name: control_samples_reversed, label: 'Theorem 7, reversed drift', kind: chaos_samples, regime: bounded, role: control, breaks: The data's drift is reversed in training., because: A sample then moves the particles the opposite way to its predicted influence., levels: null, long_level: 0, constant_runs: 32, set: {network: {particles: 256}, training: {time: 1.2, step: 0.04, drift_scale: -1}}}
  - {name: control_generalisation_no_drift, label: 'Theorem 9, no drift', kind: generalisation, regime: bounded, role: control, breaks: The data's drift is removed from training., because: 'A sample then does not move the population cost, so the constant of 1/N₁ is 0.', sweeps: false, constant_runs: 32, set: {network: {particles: 256}, training: {time: 1.2, step: 0.04, drift_scale: 0}}}
  - {name: control_generalisation_reversed, label: 'Theorem 9, reversed drift', kind: generalisation, regime: bounded, role: control, breaks: The data's drift is reversed in training., because: A sample then moves the population cost the opposite way to its predicted influence., sweeps: false, constant_runs: 32, set: {network: {particles: 256}, training: {time: 1.2, step: 0.04, drift_scale: -1}}}
