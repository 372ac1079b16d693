# A wheeled F1TENTH car overtakes a slower lead car, detected only by lidar.
duration: 25
fleet: {count: 1, config: f1tenth, sources: [scan], wheels: true}
policy: {checkpoint: overtake}
overtake:
  speed: [1.8, 2.2]
  lead_share: [0.5, 0.75]
  gap: [1.5, 3.0]
lidar:
  mount: [0.27, 0, 0]
  track: false # so that the driver policy, not the filter's guidance, avoids the lead car
