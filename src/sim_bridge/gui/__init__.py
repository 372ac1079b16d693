"""The PyBullet viewer window."""
