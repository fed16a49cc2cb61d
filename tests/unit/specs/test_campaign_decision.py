import random
from datetime import UTC, datetime, timedelta

import pytest

from alround_specs.campaign import CampaignSpec
from alround_specs.campaign_decision import Campaign, ObservedRound, decide_campaign
from alround_specs.round import Spec
from alround_specs.status import RoundResult
from tests.support.campaigns import make_campaign_manifest

CREATION_TIME = datetime(2027, 1, 15, tzinfo=UTC)
MONTHLY = {"schedule": "@monthly", "round_fields": {"budget": {"tiles": 0}}}
FEBRUARY_ROUND = "trees-20270201-0000"


def make_campaign(**fields):
    spec = CampaignSpec.model_validate(make_campaign_manifest(**fields)["spec"])
    return Campaign("trees", spec, CREATION_TIME)


def make_published_round(name, **result_fields):
    result = RoundResult.model_validate({"tilesSelected": 3} | result_fields)
    return ObservedRound(name, "Succeeded", result)


def make_history(*results):
    """Each result is an AP50, or the fields of a `RoundResult`."""
    return [
        make_published_round(
            f"trees-{index + 1}", **result if isinstance(result, dict) else {"detectorAP": result}
        )
        for index, result in enumerate(results)
    ]


def decide_in_month(month, rounds, **fields):
    return decide_campaign(make_campaign(**fields), rounds, datetime(2027, month, 20, tzinfo=UTC))


def decide_now(rounds, **fields):
    return decide_in_month(1, rounds, **fields)


def test_first_round_has_template_after():
    name, fields = decide_now([], round_fields={"after": "seed"}).new_round
    assert (name, fields["after"], fields["campaign"]) == ("trees-1", "seed", "trees")


def test_next_round_follows_last_published_round():
    rounds = make_history(*range(10, 20))
    decision = decide_now([*reversed(rounds), make_published_round("trees-monthly-11")])
    name, fields = decision.new_round
    assert (name, fields["after"]) == ("trees-11", "trees-10")
    assert [round.detector_ap for round in decision.status.rounds] == list(range(10, 20))
    assert (decision.status.round, decision.status.detector_ap) == ("trees-11", 19)


@pytest.mark.parametrize(
    ("stop", "results", "expected_reason"),
    [
        ({"rounds": 2}, [None], None),
        ({"rounds": 2}, [None, 10], "RoundLimitReached"),
        ({}, [None] * 100, "RoundLimitReached"),
        ({"targetAP": 70}, [None, 69.9], None),
        ({"targetAP": 70, "rounds": 2}, [None, 70], "TargetAPReached"),
        ({}, [{"tilesFree": 1}], None),
        ({}, [{"tilesFree": 0}], "PoolEmpty"),
        ({"plateau": {}}, [None, 50, 50], None),
        ({"plateau": {}}, [None, 50, 50.5, 50.9], "PlateauReached"),
        ({"plateau": {}}, [15.4, 16, 16.4], None),  # whose difference is under 1 as floats
        ({"plateau": {}}, [50, 55, 50], None),
        ({"plateau": {}}, [60, 40, 50], "PlateauReached"),
        ({"plateau": {"rounds": 1, "minGain": 5}}, [50, 54], "PlateauReached"),
        ({"plateau": {"rounds": 1}}, [50, {"detectorAP": 40, "evaluationSet": "holdout"}], None),
        ({"plateau": {"rounds": 1}}, [{"detectorAP": 50, "tilesLabelled": 9}] * 2, None),
    ],
)
def test_campaign_stops_on_condition(stop, results, expected_reason):
    decision = decide_now(make_history(*results), stop=stop)
    assert (decision.new_round is None) == bool(expected_reason)
    assert decision.status.reason == (expected_reason or "Starting")


@pytest.mark.parametrize(
    ("results", "expected_reason"),
    [
        ([{"budgetUsed": 6}], "BudgetSpent"),  # with three tiles from an earlier round
        ([{"budgetUsed": 3}, {"budgetUsed": 5}], "Starting"),  # after a release
        ([{}, {}], "BudgetSpent"),
    ],
)
def test_total_budget_counts_entire_project(results, expected_reason):
    round_fields = {"budget": {"tiles": 3, "total": 6}}
    decision = decide_now(make_history(*results), round_fields=round_fields)
    assert decision.status.reason == expected_reason


@pytest.mark.parametrize(
    ("round_state", "expected_state", "expects_update"),
    [
        (None, "Running", False),
        ("Queued", "Running", False),
        ("Starting", "Running", False),
        ("Running", "Running", False),
        ("Retrying", "Running", False),
        ("Waiting", "Waiting", True),
        ("Blocked", "Blocked", True),
        ("Failed", "Failed", True),
    ],
)
def test_template_edit_reaches_only_idle_round(round_state, expected_state, expects_update):
    fields = make_campaign().build_round_fields("trees-1")
    rounds = [*make_history(None), ObservedRound("trees-2", round_state, fields=fields)]
    assert decide_now(rounds).updated_rounds == {}
    decision = decide_now(rounds, round_fields={"classes": ["ship"]})
    expected = {"trees-2": fields | {"classes": ["ship"]}} if expects_update else {}
    assert decision.updated_rounds == expected
    assert (decision.status.state, decision.new_round) == (expected_state, None)


@pytest.mark.parametrize("halt_fields", [{"suspend": True}, {"stop": {"rounds": 1}}])
def test_halted_campaign_suspends_its_round_until_resumed(halt_fields):
    fields = make_campaign().build_round_fields("trees-1")
    rounds = [*make_history(None), ObservedRound("trees-2", "Running", fields=fields)]
    (suspended_fields,) = decide_now(rounds, **halt_fields).updated_rounds.values()
    assert suspended_fields == fields | {"suspend": True}
    rounds[1] = ObservedRound("trees-2", "Suspended", fields=suspended_fields)
    assert decide_now(rounds).updated_rounds == {"trees-2": fields}
    assert decide_now(rounds[:1], **halt_fields).new_round is None


def test_schedule_starts_after_creation():
    decision = decide_in_month(1, [], **MONTHLY)
    assert (decision.status.state, decision.new_round) == ("Scheduled", None)
    assert decision.requeue_time == datetime(2027, 2, 1, tzinfo=UTC)
    assert decide_in_month(2, [], **MONTHLY).new_round[0] == FEBRUARY_ROUND


def test_missed_times_give_one_round():
    february = make_published_round(FEBRUARY_ROUND, tilesSelected=0, tilesFree=0)
    assert decide_in_month(2, [february], **MONTHLY).new_round is None
    name, fields = decide_in_month(6, [february], **MONTHLY).new_round
    assert name == "trees-20270601-0000"
    assert "after" not in fields


@pytest.mark.parametrize(
    ("state", "tile_count", "expects_round"),
    [("Running", 0, False), ("Blocked", 0, False), ("Failed", 0, True), ("Failed", 3, False)],
)
def test_scheduled_round_replaces_only_failed_reprocessing(state, tile_count, expects_round):
    rounds = [ObservedRound(FEBRUARY_ROUND, state, fields={})]
    round_fields = {"budget": {"tiles": tile_count}}
    decision = decide_in_month(3, rounds, schedule="@monthly", round_fields=round_fields)
    assert bool(decision.new_round) == expects_round
    assert not (expects_round and decision.updated_rounds)


@pytest.mark.parametrize(("stop", "expired_count"), [({}, 2), ({"rounds": 200}, 0)])
def test_unbounded_schedule_keeps_last_100_rounds(stop, expired_count):
    names = [f"trees-{year}0101-0000" for year in range(1925, 2027)]
    decision = decide_now(map(make_published_round, names), stop=stop, **MONTHLY)
    assert decision.expired_names == names[:expired_count]


@pytest.mark.parametrize("schedule", [None, "@hourly"])
@pytest.mark.parametrize("seed", range(10))
def test_random_history_never_overlaps_or_exceeds_round_limit(seed, schedule):
    generator, rounds, now = random.Random(seed), {}, CREATION_TIME
    for _ in range(150):
        now += timedelta(minutes=generator.randrange(90))
        campaign = make_campaign(
            schedule=schedule,
            stop={"rounds": 4},
            suspend=generator.random() < 0.2,
            round_fields={"budget": {"tiles": generator.randrange(0 if schedule else 1, 3)}},
        )
        status, new_round, updated_rounds, *_ = decide_campaign(campaign, rounds.values(), now)
        for name, fields in [*updated_rounds.items(), *filter(None, [new_round])]:
            assert (name in rounds) == (name in updated_rounds)
            assert name not in rounds or rounds[name].state != "Succeeded"
            state = "Suspended" if Spec.model_validate(fields).suspend else "Running"
            rounds[name] = ObservedRound(name, state, fields=fields)
        active = [round for round in rounds.values() if round.state in ("Running", "Waiting")]
        assert len(active) <= (0 if status.state in ("Suspended", "Succeeded") else 1)
        for round in active:
            state = generator.choice(["Running", "Waiting", "Failed", "Succeeded"])
            rounds[round.name] = round._replace(state=state)
    assert (status.reason, status.rounds_published) == ("RoundLimitReached", 4)
