import re
from dataclasses import replace
from pathlib import Path

import pytest

from status.deployments import (
    BARE_FAILURE,
    CRASH,
    DECISION,
    EVENTFUL,
    FAILURE,
    NOW,
    PLAN,
    READY,
    TRAFFIC,
    ago,
    condition,
    deployment,
    request,
)
from ullage.api.refusal import Refusal
from ullage.cli.page import Page, span
from ullage.cli.status.printer import tabulate
from ullage.cli.status.view import describe, outline
from ullage.status.snapshot import LiveLoad, PodLoad, Snapshot

MANUAL = (Path(__file__).parents[2] / "docs/guides/status.md").read_text()
FROM_THE_FUTURE = deployment("new", lastFailure=BARE_FAILURE | {"phase": "novel"})
UNSIZED = PLAN | {"fits": False, "kvBytesPerToken": 0, "seats": {"fullContext": 0, "typical": 0}}
LIVE = LiveLoad(
    engines=[
        PodLoad(pod="chat-7d9c6b-m8t2w", running_requests=6, waiting_requests=1, kv_occupancy=0.88),
        PodLoad(pod="chat-7d9c6b-x2x4q", running_requests=5, waiting_requests=0, kv_occupancy=0.74),
    ],
    gateways=[PodLoad(pod="gateway", waiting_requests=4)],
)


@pytest.fixture
def shown(monkeypatch, capsys):
    def show(resource, columns=100, live=None, view=describe):
        monkeypatch.setenv("COLUMNS", str(columns))
        page = Page()
        page.print(view(replace(Snapshot.of(resource), live=live), NOW, page))
        return capsys.readouterr().out

    return show


def listed(*resources, namespaces=False):
    lines = tabulate([Snapshot.of(each) for each in resources], NOW, namespaces)
    return "".join(f"{line.plain}\n" for line in lines)


def sample(command):
    return re.search(rf"```console\n\$ {command}\n([^`]*)```", MANUAL)[1]


def test_the_manual_shows_the_real_output(shown):
    assert shown(deployment(**EVENTFUL), 80, LIVE, outline) == sample("ullage status chat -n team")
    assert shown(deployment(**EVENTFUL), live=LIVE) == sample("ullage status chat -n team -o wide")
    refused = deployment("large", "lab", conditions=[condition("Ready", "False", "DoesNotFit")])
    assert listed(refused, deployment(**EVENTFUL), namespaces=True) == sample("ullage status -A")


def test_a_deployment_with_a_failure_and_many_replicas_fits_80_by_24_with_the_prompt(shown):
    many = LIVE.model_copy(update={"engines": LIVE.engines * 20})
    lines = shown(deployment(**EVENTFUL), 80, many, outline).splitlines()
    assert len(lines) < 24
    assert max(map(len, lines)) <= 80


@pytest.mark.parametrize(
    ("status", "live", "present", "absent"),
    [
        ({"plan": UNSIZED}, None, "1 x NVIDIA-L4", "GiB"),
        ({"plan": PLAN | {"fits": False}}, None, "this plan does not fit", "measured"),
        ({"lastFailure": BARE_FAILURE}, None, "cause The GPU", "requests|advice"),
        ({}, LiveLoad(unavailable="no right"), "load not read: no right", "running"),
        ({}, LiveLoad(engines=[PodLoad(pod="a", unavailable="x")]), "1 of 1 not read", "%"),
        ({}, LiveLoad(engines=LIVE.engines[:1]), "KV cache 88% full", "gateways"),
    ],
)
def test_one_screen_too_shows_only_what_is_known(shown, status, live, present, absent):
    words = " ".join(shown(deployment(**status), live=live, view=outline).split())
    assert present in words
    assert not re.search(absent, words)


def test_it_fits_80_columns_and_loses_nothing(shown):
    narrow, wide = (shown(deployment(**EVENTFUL), columns, LIVE) for columns in (80, 120))
    assert max(map(len, narrow.splitlines())) <= 80
    assert narrow.split() == wide.split()


def with_conditions(*conditions):
    return {"conditions": [READY, *conditions]}


@pytest.mark.parametrize(
    ("status", "present", "absent"),
    [
        ({"conditions": []}, "check that the operator runs", "replicas"),
        ({"generation": 3}, "has not acted on generation 3", "Needs attention"),
        (with_conditions(condition("Planned", "True", "Fits")), "is ready (for 7m)", "Planned"),
        (with_conditions(condition("Scheduled", "False", "NoRoom")), "(NoRoom, 7m): Bec", None),
        (with_conditions(condition("Planned", "Unknown", "Waiting")), "Planned (Waiting", None),
        (with_conditions(condition("Planned", "True", "Unverified")), "(Unverified): Bec", None),
        (
            {"conditions": [condition(each, "False", "Full") for each in ("Ready", "Scheduled")]},
            "is not ready (for 7m): Full Because. model",
            ": Because",
        ),
        (
            {"desiredReplicas": 3, "replicas": 3, "readyReplicas": 2, "updatedReplicas": 1},
            "2 ready of 3 wanted; 1 not ready; 2 on an earlier template",
            None,
        ),
        ({"plan": PLAN | {"fits": False}}, "in a plan that does not fit", "as planned"),
        ({"plan": PLAN | {"warnings": ["Mind this."]}}, "The plan warns: Mind this.", None),
        ({"plan": UNSIZED}, "1 x NVIDIA-L4", "seats|Memory"),
        ({"measured": {"template": "a"}}, "is ready", "measured"),
        ({"measured": {"template": "a", "kvCacheTokens": 900}}, "KV tokens unknown 900", "weights"),
        (
            {"scaling": {"lastDecision": DECISION | {"reportingReplicas": 0, "kvOccupancy": 0}}},
            "25m ago no replica was reporting; 9 requests waiting",
            "KV cache|running",
        ),
        (
            {"scaling": {"lastDecision": DECISION | {"arrivingTokensPerSecond": 0}}},
            "0 tokens a second arriving",
            "not served",
        ),
        (
            {"scaling": {"throughput": {"tokensPerSecond": 9, "limit": "Slots", "stepSeconds": 1}}},
            "sustains 9 tokens a second, bound by its sequence slots",
            "Scaling",
        ),
        ({"scaling": {"lull": {"since": ago(90), "neededReplicas": 1}}}, "needed for 90s", "Load"),
        ({"scaling": {"idleSince": ago(300)}}, "no request for 5m", None),
        ({"scaling": {"bursts": {"tokensPerSecond": 9, "until": ago(-300)}}}, "5m more", None),
        ({"scaling": {"bursts": {"tokensPerSecond": 9, "until": ago(1)}}}, "is ready", "bursts"),
        ({"lastFailure": BARE_FAILURE}, "requests unknown", "GPU memory|by stage|exit code|active"),
        ({"lastFailure": BARE_FAILURE | {"phase": "warmup"}}, "phase warmup", "requests"),
        ({"lastFailure": BARE_FAILURE | {"traffic": TRAFFIC}}, "KV cache unknown", "%"),
        (
            {
                "lastFailure": BARE_FAILURE
                | {"traffic": TRAFFIC | {"kvOccupancy": 0}, "exitCode": 0}
            },
            "exit code 0",
            "unknown",
        ),
        ({"lastFailure": BARE_FAILURE | {"figures": {"freeBytes": 0}}}, "0 KiB free", "in use"),
        (
            {"lastFailure": BARE_FAILURE | {"fragmentation": True, "otherProcess": False}},
            "fragmented",
            "another process",
        ),
        (
            {"lastFailure": FAILURE, "recentCrashes": [CRASH | {"time": ago(9000)}, CRASH]},
            "2 on record in the last 2h, in 1 pod",
            None,
        ),
    ],
)
def test_what_is_known_is_shown_and_nothing_else(shown, status, present, absent):
    words = " ".join(shown(deployment(**status)).split())
    assert present in words
    assert not (absent and re.search(absent, words))


def test_text_from_the_cluster_stays_text(shown):
    odd = "[bold]a\x1b[2J\r\u202e:smile:{}"
    traffic = TRAFFIC | {"largest": [request(odd, 1, 1, 1)], "newest": []}
    failure = FAILURE | {"cause": odd, "pod": odd, "remedies": [odd], "traffic": traffic}
    resource = deployment(
        conditions=[condition("Ready", "False", odd, odd), condition(odd, "False", odd, "Why.")],
        plan=PLAN | {"gpu": PLAN["gpu"] | {"product": odd}},
        lastFailure=failure,
        url=odd,
    )
    escaped = r"[bold]a\x1b[2J\r\u202e:smile:{}"
    assert shown(resource).count(escaped) == 10
    assert shown(resource, view=outline).count(escaped) == 8
    assert escaped in listed(resource)


@pytest.mark.parametrize(
    ("resource", "line"),
    [
        (deployment(conditions=[]), "chat - - - - NoStatus"),
        (deployment(generation=2, desiredReplicas=0), "chat True 0/0 - - NewerSpec"),
        (deployment(plan=UNSIZED), "chat True 0/- - - -"),
        (FROM_THE_FUTURE, "new - - - - UnreadableStatus"),
    ],
)
def test_a_list_shows_the_unknown_as_a_dash(resource, line):
    assert listed(resource).splitlines()[1].split() == line.split()


def test_a_status_from_a_newer_operator_asks_for_an_upgrade_and_still_has_json(shown):
    with pytest.raises(Refusal, match=r"lastFailure\.phase.*install the version"):
        shown(FROM_THE_FUTURE)
    assert Snapshot.of(FROM_THE_FUTURE).to_json()["lastFailure"]["phase"] == "novel"


@pytest.mark.parametrize(
    ("seconds", "words"), [(-3, "0s"), (119, "119s"), (120, "2m"), (7200, "2h"), (300_000, "3d")]
)
def test_ages_are_short_and_never_negative(seconds, words):
    assert span(seconds) == words
