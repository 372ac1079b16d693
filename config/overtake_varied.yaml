# The training scenario of `nsc train overtake`. The wall positions are randomized so that the
# policy does not learn to steer from the walls alone.
duration: 25
fleet: {count: 1, config: f1tenth, sources: [scan], wheels: true}
policy: {checkpoint: overtake}
overtake: {speed: [1.2, 3.0], shoulder: [0.6, 6.0]}
lidar: {mount: [0.27, 0, 0], track: false}
