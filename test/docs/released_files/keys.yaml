# The keys that the manual of version 0.1.0 shows, by the settings class that reads them.
# A nested mapping lists the keys of a section.
Robot: [kinematics, radius, footprint, max_speed, max_yaw_rate, max_accel, max_yaw_accel, delay,
  wheelbase, max_steer, max_steer_rate, min_speed]
Options: [margin, rate, command_type, command_timeout, odom_timeout, sources, keep_in, keep_out,
  zone_frame, guidance, detour, shared_frame, odom_origin, shadow, solver, autostart, use_sim_time]
Source: [type, topic, timeout, mount, mask, memory, memory_range, track, min_height, max_height,
  announce, id]
PolicyParameters: [checkpoint, device, kinematics, wheelbase, rate, command_type, odom_timeout,
  robots, slot, slots, slot_radius, max_blind, speed, goal_tolerance, invariance, compile]
ChaserRecipe:
  - {model: [kind, order, hidden, chained, reach]}
  - {solver: [method, step]}
  - {target: [speed, amplitude, frequency]}
  - {expert: [gain, closing_speed, bandwidth]}
  - {stages: [epochs, steps, learning_rate]}
  - batch
  - seed
  - late_power
  - max_energy
DriverRecipe:
  - {model: [kind, kinematics, sectors, reach, look_ahead, encoder, features, hidden, gains]}
  - {rounds: [episodes, expert_share, updates, learning_rate]}
  - scenario
  - range_noise
  - bandwidth
  - solver
  - batch
  - seed
ForecasterRecipe:
  - model: [kind, order, form, warps, hidden, activation, sees_position, latent, recent,
      dynamics_modulators, static_modulators, window, history, lags, role, columns, inputs,
      smoothing, gap, horizon]
  - {solver: [method, step]}
  - {data: [time, period, derivatives, topics, hold]}
  - {generate: [runs, duration, speed, amplitude, frequency, phase, rate, noise]}
  - {stages: [epochs, steps, learning_rate]}
  - batch
  - seed
  - validation
  - supervised
  - late_power
ScenarioFile:
  - duration
  - seed
  - physics
  - map
  - fleet: [count, config, sources, start, spacing, jitter, command_timeout, extra_delay,
      braking_share, wheels, {radio: [rate, delay, loss]}, {freeze: [robot, at]}]
  - {trips: [pattern, radius, area, x, y, {routes: [start, goal]}, jitter, speed, tolerance]}
  - {people: [file, start, flow, x, y, speed, radius]}
  - {overtake: [speed, lead_share, gap, stray, lane, length, shoulder]}
  - {barn: [known_map, archive, worlds]}
  - policy: [checkpoint, device, slot_radius, max_blind, speed, goal_tolerance, invariance, compile]
  - {target: [speed, amplitude, frequency, phase, hidden]}
  - obstacles: [rate, {posts: [at, radius, velocity]}, {boxes: [at, size, yaw]},
      {scatter: [count, x, y, radius, gap]}]
  - {lidar: [beams, rate, range, mount, dropout, field, track]}
  - {noise: [position, velocity, range, target]}
  - {scoring: [catch_up, obstacle_distance, tolerance, on_return]}
