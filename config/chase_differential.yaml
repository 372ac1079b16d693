# A chase for differential-drive robots, which need more time to avoid obstacles.
duration: 45
fleet: {config: differential}
obstacles:
  scatter: {count: 8, x: [1.0, 12.0], y: [-3.2, 3.2]}
