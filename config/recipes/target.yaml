# Trains a model of your target's motion, for chasing it while hidden: nsc train target --data BAG
model:
  kind: forecaster
  role: target
  order: 3
  sees_position: false # true if the target follows a fixed route in a frame that does not drift
  dynamics_modulators: 4
  recent: 20
  window: 20
  history: 30
solver: {method: rk4, step: 0.1}
stages:
  - {epochs: 500, steps: 15, learning_rate: 0.003}
  - {epochs: 500, steps: 50, learning_rate: 0.001} # a prediction horizon of 5 s
