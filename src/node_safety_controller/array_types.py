"""Type aliases shared by all three packages."""

from typing import Annotated

import numpy as np
from numpy.typing import NDArray

Array = NDArray[np.float64]
Vector = Annotated[Array, 1]  # for a compiled field, where an Array has two dimensions
Indices = NDArray[np.int64]
Triple = tuple[float, float, float]  # a pose (x, y, yaw), a body twist (vx, vy, wz) or controls

ZERO: Triple = (0.0, 0.0, 0.0)
NAN_TRIPLE: Triple = (np.nan, np.nan, np.nan)  # for compiled code, where Python would use None
