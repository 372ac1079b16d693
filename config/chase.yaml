# Eight robots intercept a moving target and hold a ring formation through an obstacle field.
duration: 36
seed: 0

fleet:
  count: 8
  config: holonomic
  start: [-4.0, 0.0]

policy:
  checkpoint: chaser
  slot_radius: 1.6

target: # x = 0.5 t, y = 2 sin(0.5 t + 2)
  speed: 0.5
  amplitude: 2.0
  frequency: 0.5
  phase: 2.0
  hidden: [[24, 29]]

obstacles:
  posts:
    - {at: [5.2, -0.6], radius: 0.35}
  boxes:
    - {at: [9.0, 1.6], size: [0.6, 0.6], yaw: 0.8}
  scatter: {count: 8, x: [1.0, 12.0], y: [-3.2, 3.2], radius: [0.15, 0.35]}
