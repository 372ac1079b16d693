"""Forward invariance of h(x) >= 0 in a neural ODE, by a minimal change to weights or input.

Xiao et al., "On the Forward Invariance of Neural ODEs", ICML 2023.
"""

from .invariant import Invariant
from .qp import project
from .routes import AffineInput, HiddenLayer, NonAffineInput, OutputLayer, Route
from .specs import Spec
from .validation import InvarianceError

__all__ = [
    "AffineInput",
    "HiddenLayer",
    "InvarianceError",
    "Invariant",
    "NonAffineInput",
    "OutputLayer",
    "Route",
    "Spec",
    "project",
]
