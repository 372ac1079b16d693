# Twelve robots of three types start on a ring and cross to the opposite side simultaneously.
duration: 60
fleet:
  count: 12
  config: [holonomic, differential, jackal]
  sources: [scan, peers]
  radio: {rate: 10, delay: 0.04, loss: 0.1}
trips: {pattern: ring, radius: 4.0, speed: 1.0}
