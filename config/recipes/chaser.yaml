# Retrains the built-in chaser: nsc train chaser
model: {order: 3, hidden: [64, 64], chained: true}
solver: {method: rk4, step: 0.1}
target: {speed: 0.5, amplitude: 2.0, frequency: 0.5}
# Short trajectories train the transient, which the late-time loss weights ignore on long ones.
stages:
  - {epochs: 3000, steps: 3, learning_rate: 0.01}
  - {epochs: 1500, steps: 20, learning_rate: 0.002}
  - {epochs: 300, steps: 200, learning_rate: 0.0001}
late_power: 4
max_energy: 625 # the paper's 5,000, divided by eight robots
seed: 0
