# Retrains the built-in chaser_blind: nsc train chaser_blind
model:
  kind: forecaster
  role: target
  order: 3
  sees_position: false
  dynamics_modulators: 4
  recent: 30
  window: 30
  history: 51
  smoothing: 0.8
solver: {method: rk4, step: 0.1}
generate:
  speed: [0.2, 0.7]
  amplitude: [0.0, 2.2]
  frequency: [0.25, 0.85]
  phase: [0, 6.2832]
  rate: [8, 60]
  noise: [0.002, 0.02]
  runs: 1500
stages:
  - {epochs: 1000, steps: 20, learning_rate: 0.003}
  - {epochs: 2500, steps: 60, learning_rate: 0.002}
supervised: 2 # acceleration estimates are too noisy to use as training targets
