import pytest

from alround_operator.controllers.round.dependencies import DependencyGraph
from alround_operator.runtime.work_queue import ObjectKey

ONE, TWO, THREE = (ObjectKey("team", name) for name in ("one", "two", "three"))


@pytest.fixture
def graph():
    """The chain one <- two <- three, and a dependent of `one` in another namespace."""
    graph = DependencyGraph()
    graph.replace_edges({TWO: "one", THREE: "two", ObjectKey("other", "four"): "one"})
    return graph


def test_update_edge_returns_direct_dependents_if_edge_is_unchanged(graph):
    assert graph.update_edge(ONE, None) == [TWO]


def test_update_edge_returns_transitive_dependents_if_cycle_changes(graph):
    assert graph.update_edge(ONE, "three") == [TWO, THREE]
    assert graph.update_edge(ONE, None) == [TWO, THREE]


def test_find_cycle_returns_path_only_for_round_in_cycle(graph):
    assert graph.find_cycle(TWO) is None
    graph.update_edge(ONE, "two")
    assert graph.find_cycle(TWO) == ["two", "one", "two"]
    assert graph.find_cycle(THREE) is None
