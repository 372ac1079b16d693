# Trains a model of your base's response to commands: nsc train base --data BAG
model:
  kind: forecaster
  role: base
  order: 2
  sees_position: false
  hidden: [16]
  lags: 3 # adds the commands of the last 0.3 s as inputs, to model the delay
solver: {method: midpoint, step: 0.1}
stages:
  - {epochs: 1500, steps: 10, learning_rate: 0.01}
