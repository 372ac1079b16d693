"""Tasks: each defines a scenario's source of nominal commands and its scoring."""

from ..scenario.loader import Scenario
from ..scenario.world_layout import Layout
from .barn import BarnTask
from .chase import ChaseTask
from .overtake import OvertakeTask
from .point_to_point import PointToPointTask
from .task import Task


def create_task(scenario: Scenario, layout: Layout) -> Task:
    spec = scenario.spec
    task_class = (
        PointToPointTask
        if spec.trips
        else OvertakeTask
        if spec.overtake
        else BarnTask
        if spec.barn
        else ChaseTask
    )
    return task_class(scenario, layout)
