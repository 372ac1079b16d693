# Retrains the built-in overtaking driver: nsc train overtake
model: {kind: driver, kinematics: ackermann, gains: [5, 5]}
scenario: overtake_varied
rounds:
  - {episodes: 80, expert_share: 1}
  - {episodes: 60, expert_share: 0.3}
  - {episodes: 60, updates: 12000}
seed: 0
