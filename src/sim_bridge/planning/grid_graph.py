"""Minimum-cost paths on a grid, shared by both planners."""

import math
from typing import Any

import numpy as np
from numpy.typing import ArrayLike
from scipy.sparse import coo_array
from scipy.sparse.csgraph import dijkstra
from scipy.spatial import KDTree

from node_safety_controller.array_types import Array


def compute_proximity_cost(clearance: Array, double_cost_clearance: float) -> Array:
    """Return a node's cost: 1 in open space, and 2 at `double_cost_clearance`."""
    return 1 + (double_cost_clearance / clearance) ** 4


class GridGraph:
    """A graph with an edge between each pair of nodes within `connection_radius`."""

    def __init__(self, positions: Array, connection_radius: float) -> None:
        self.positions, self._tree = positions, KDTree(positions)
        pairs = self._tree.query_pairs(connection_radius, output_type="ndarray")
        a, b = pairs.astype(np.int32).T  # the dijkstra of SciPy 1.11, on Jazzy, takes no int64
        lengths = np.tile(np.hypot(*(positions[a] - positions[b]).T), 2)
        self.graph = coo_array((lengths, (np.r_[a, b], np.r_[b, a])), (len(positions),) * 2).tocsr()
        self._lengths = self.graph.data.copy()

    def set_costs(self, cost: Array, both_ends: bool = False) -> None:
        """Weight each edge by its length times the `cost` of the node that a path leaves.

        If `both_ends` is true, the costs of both nodes are summed.
        """
        cost_per_meter = cost[self.graph.indices]
        if both_ends:
            cost_per_meter += cost.repeat(np.diff(self.graph.indptr))
        self.graph.data = self._lengths * cost_per_meter

    def compute_successors(self, goal: ArrayLike) -> Any:
        """Return each node's successor on the path to `goal`; negative if there is none."""
        goal_index = self._tree.query(goal)[1]
        return dijkstra(self.graph, indices=goal_index, return_predecessors=True)[1]

    def trace_path(
        self, successors: Any, start: ArrayLike, max_node_count: float = math.inf
    ) -> Array:
        """Return up to `max_node_count` positions, beginning at the node nearest `start`."""
        node_indices = [self._tree.query(start)[1]]
        while len(node_indices) < max_node_count and successors[node_indices[-1]] >= 0:
            node_indices.append(successors[node_indices[-1]])
        return self.positions[node_indices]
