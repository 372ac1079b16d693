# A Jackal crosses a BARN-style world generated from the seed. The planner has no prior map.
duration: 100
fleet: {count: 1, config: jackal_barn, sources: [scan]}
policy: {checkpoint: barn}
barn:
  known_map: false
  # archive: barn_worlds.npz # the original BARN worlds; the seed selects one
lidar: {beams: 720, field: 4.712, range: 10}
