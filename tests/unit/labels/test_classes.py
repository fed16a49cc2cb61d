"""Class names, aliases and the class index."""

import pytest
from hypothesis import given
from hypothesis import strategies as st

from alround.labels.classes import ClassNames, build_class_index

NAMES = st.sampled_from("abcABC")


def test_build_class_index_is_keyed_by_normalised_name():
    assert build_class_index([" Ship", "CRANE"]) == {"ship": 0, "crane": 1}


def test_class_takes_precedence_over_alias_of_same_name():
    class_names = ClassNames(["boat", "ship"], {"Boat": "ship", "vessel": "ship"})
    assert class_names.resolve_alias("boat") == "boat"
    assert class_names.resolve_alias(" Vessel") == "ship"


@pytest.mark.parametrize("order", [1, -1], ids=["oldest-first", "newest-first"])
def test_resolve_alias_follows_chain(order):
    aliases = [("boat", "Vessel"), ("vessel", "craft"), ("craft", "ship")]
    assert ClassNames(["ship"], dict(aliases[::order])).resolve_alias("boat") == "ship"


def test_resolve_alias_stops_at_listed_class():
    class_names = ClassNames(["vessel", "ship"], {"boat": "vessel", "vessel": "ship"})
    assert class_names.resolve_alias("boat") == "vessel"


def test_chain_that_ends_outside_listed_classes_is_unknown():
    assert ClassNames(["crane"], {"boat": "vessel", "vessel": "ship"}).is_unknown("boat")


@pytest.mark.parametrize("classes", [[], ["boat"]])
@pytest.mark.parametrize("name", ["boat", "vessel", "ship"])
def test_alias_cycle_resolves_to_target_of_latest_alias(classes, name):
    class_names = ClassNames(classes, {"boat": "vessel", "vessel": "ship", "ship": "boat"})
    assert class_names.resolve_alias(name) == "boat"


def test_alias_redefined_in_other_letter_case_does_not_close_cycle():
    class_names = ClassNames([], {"boat": "vessel", "vessel": "ship", "Vessel": "boat"})
    assert {class_names.resolve_alias(name) for name in ("boat", "vessel")} == {"boat"}


@given(st.dictionaries(NAMES, NAMES), NAMES)
def test_resolve_alias_is_idempotent(aliases, name):
    class_names = ClassNames([], aliases)
    resolved_name = class_names.resolve_alias(name)
    assert class_names.resolve_alias(resolved_name) == resolved_name
