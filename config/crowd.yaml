# Two robots cross a stream of non-reactive pedestrians, detected only by lidar.
duration: 60
fleet:
  count: 2
  config: holonomic
  sources: [scan, peers] # add obstacles to receive the pedestrians' positions
trips:
  routes:
    - {start: [-1, -6], goal: [1, 6]}
    - {start: [2, 6], goal: [-2, -6]}
people: {flow: 0.8} # or file: walks.csv
lidar: {range: 8}
