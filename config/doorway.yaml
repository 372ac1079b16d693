# Six robots, three on each side of a wall, must pass through a doorway one robot wide.
duration: 90
fleet:
  count: 6
  config: [holonomic, differential]
  sources: [scan, peers]
trips:
  speed: 1.0
  jitter: [0.2, 0.2]
  routes:
    - {start: [-3, -1.5], goal: [3, -1.5]}
    - {start: [-3, 0], goal: [3, 0]}
    - {start: [-3, 1.5], goal: [3, 1.5]}
    - {start: [3, -1.5], goal: [-3, -1.5]}
    - {start: [3, 0], goal: [-3, 0]}
    - {start: [3, 1.5], goal: [-3, 1.5]}
obstacles:
  boxes:
    - {at: [0, 4.4], size: [0.2, 8]}
    - {at: [0, -4.4], size: [0.2, 8]}
