# The target's path is sampled per episode, and the target is hidden for 5 s at a time.
duration: 44
fleet: {count: 8, config: holonomic}
policy: {checkpoint: chaser_blind}

target:
  speed: [0.3, 0.6]
  amplitude: [1.0, 2.0]
  frequency: [0.3, 0.8]
  phase: [0, 6.2832]
  hidden: [[12, 17], [24, 29], [36, 41]]

obstacles:
  scatter: {count: 8, x: [2.0, 20.0], y: [-3.2, 3.2]}

scoring: {on_return: 1.0} # m; maximum centroid error at each reappearance of the target
