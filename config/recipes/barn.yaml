# Retrains the built-in Jackal driver, on generated worlds only: nsc train barn
model: {kind: driver, kinematics: differential, gains: [5, 5]}
scenario: barn
rounds:
  - {episodes: 40, expert_share: 1}
  - {episodes: 30, expert_share: 0.3}
  - {episodes: 30, updates: 8000}
seed: 0
