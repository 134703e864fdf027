"""One operator, whose way to the API server fails in one way after another."""

import json
import time
from contextlib import contextmanager
from itertools import pairwise

import pytest

from integration.faulty_proxy import accept_and_say_nothing, end_with_error, hang, refuse, throttle
from integration.harness import may
from integration.proxied_operator import proxied_operator
from testbed.control_plane import start_controllers
from testbed.processes import Daemons
from testbed.waiting import wait_until

WATCH_SECONDS = 2
HEALTHY = (200, "ok\n")
# Under the minute after which the operator looks again anyway.
WOKEN_SECONDS = 40


@pytest.fixture(scope="module")
def shared_operator(plane, no_operator, tmp_path_factory):
    folder = tmp_path_factory.mktemp("faults")
    with proxied_operator(plane, folder, "only", f"--watch-seconds={WATCH_SECONDS}") as started:
        yield started


@pytest.fixture
def operator(shared_operator):
    shared_operator.start()
    shared_operator.wait_for_role(leader=True)
    already_logged = len(shared_operator.log())
    yield shared_operator
    log = shared_operator.log()[already_logged:]
    print(log)
    if not shared_operator.is_running():
        pytest.fail(f"the operator exited with status {shared_operator.stop()}")
    assert "Traceback" not in log


def wait_until_healthy(operator):
    wait_until("the probe to pass", lambda: operator.page("/healthz") == HEALTHY)


def wait_until_dead(operator, plural):
    verdict = (500, f"The API server answers, but the watch of {plural} is dead.\n")
    wait_until("the probe to fail", lambda: operator.page("/healthz") == verdict)


def wait_for_service(llm):
    wait_until("the Service", lambda: len(llm.children("services")) == 2, WOKEN_SECONDS)


@contextmanager
def patched(plane, kind, name, path, value):
    """With this value in one place of an object that all tests share."""

    def patch(operation):
        plane.kubectl("patch", kind, name, "--type=json", "-p", json.dumps([operation]))

    original = plane.get(kind, name)
    for step in path:
        original = original[step]
    operation = {"op": "replace", "path": "".join(f"/{step}" for step in path)}
    patch(operation | {"value": value(original)})
    try:
        yield
    finally:
        patch(operation | {"value": original})


@contextmanager
def forbidden(plane, verb, resource):
    def without(rules):
        others = [r | {"resources": sorted({*r["resources"]} - {resource})} for r in rules]
        own = [
            r | {"resources": [resource], "verbs": sorted({*r["verbs"]} - {verb})}
            for r in rules
            if resource in r["resources"]
        ]
        return [rule for rule in others + own if rule["resources"] and rule["verbs"]]

    (role,) = (
        role["metadata"]["name"]
        for role in plane.get_all("clusterroles")
        if any("llmdeployments/status" in r.get("resources", []) for r in role["rules"] or [])
        and any(resource in r.get("resources", []) for r in role["rules"])
    )
    with patched(plane, "clusterrole", role, ["rules"], without):
        wait_until("the right to be gone", lambda: not may(plane, verb, resource))
        yield


def test_a_dead_watch_of_a_child_kind_fails_the_probe(operator):
    wait_until_healthy(operator)
    with operator.proxy.fault(lambda call: call.watches("services"), accept_and_say_nothing):
        wait_until_dead(operator, "services")
    wait_until_healthy(operator)


def test_a_dead_watch_of_the_llmdeployments_fails_the_probe_and_hides_no_change(space, operator):
    wait_until_healthy(operator)
    with operator.proxy.fault(lambda call: call.watches("llmdeployments"), accept_and_say_nothing):
        space.add_node()
        llm = space.deploy()
        llm.wait_for("Reconciled", "InSync")
        wait_until_dead(operator, "llmdeployments")
    wait_until_healthy(operator)


def test_an_absent_api_server_does_not_fail_the_probe(space, operator):
    def stays_healthy():
        # A dead watch would have shown after three periods.
        end = time.monotonic() + 4 * WATCH_SECONDS
        while time.monotonic() < end:
            assert operator.page("/healthz") == HEALTHY
            time.sleep(0.2)

    space.add_node()
    wait_until_healthy(operator)
    with operator.proxy.fault(lambda _: True, hang):
        llm = space.deploy()
        with operator.proxy.fault(lambda _: True, refuse):
            stays_healthy()
        stays_healthy()
        assert llm.status() == {}
    llm.wait_for("Reconciled", "InSync")
    wait_until_healthy(operator)


def test_deletions_in_the_gap_before_a_410_are_noticed(space, operator):
    proxy, kinds = operator.proxy, ("services", "llmdeployments")
    llm = space.serving()
    # It has no children, whose removal would give it away.
    gone = space.deploy("gone", model={"configMapRef": {"name": "missing"}})
    gone.wait_for("Ready", "ConfigMapMissing")

    def is_known():
        return 'llmdeployment="gone"' in operator.page("/metrics")[1]

    assert wait_until("its metrics", is_known)
    with proxy.fault(lambda call: any(map(call.watches, kinds)), end_with_error(410)) as met:
        wait_until("the 410s", lambda: all(any(c.watches(kind) for c in met) for kind in kinds))
        space.kubectl("delete", "service/chat", "llm/gone")
        wait_for_service(llm)
        wait_until("the deleted one to be forgotten", lambda: not is_known(), WOKEN_SECONDS)


def test_a_forbidden_write_shows_in_a_condition_and_passes_once_allowed(plane, space):
    space.add_node()
    with forbidden(plane, "patch", "services"):
        llm = space.deploy()
        assert (
            'cannot patch resource "services"' in llm.wait_for("Reconciled", "Forbidden")["message"]
        )
    llm.wait_for("Reconciled", "InSync")
    wait_for_service(llm)


def test_a_kind_that_may_no_longer_be_listed_shows_in_a_condition(plane, space, operator):
    llm = space.serving()
    with (
        forbidden(plane, "list", "services"),
        operator.proxy.fault(lambda call: call.watches("services"), refuse),
    ):
        wait_until("a refusal", lambda: "cannot list" in operator.log())
        llm.edit(replicas=2)
        condition = llm.wait_for("Reconciled", "Forbidden")
        assert 'cannot list resource "services"' in condition["message"]
        llm.wait_for("Available", "Serving")
    llm.wait_for_status(replicas=2)
    llm.wait_for("Ready", "Serving")


def test_a_throttled_write_shows_in_a_condition_and_waits_as_long_as_it_is_told(space, operator):
    llm, told_seconds = space.serving(), 2

    def writes_a_deployment(call):
        return call.method == "PATCH" and f"/{space.name}/deployments/" in call.path

    with operator.proxy.fault(writes_a_deployment, throttle(told_seconds)) as met:
        llm.edit(replicas=2)
        llm.wait_for("Reconciled", "TooManyRequests")
        llm.wait_for("Ready", "Serving")
        wait_until("a second attempt", lambda: len(met) >= 2)
    assert all(later.at - earlier.at >= told_seconds for earlier, later in pairwise(met))
    llm.wait_for_status(replicas=2)
    llm.wait_for("Reconciled", "InSync")


def test_what_a_quota_refuses_shows_in_a_condition_and_comes_once_it_is_raised(space, tmp_path):
    def set_quota(**hard):
        space.add("ResourceQuota", "quota", spec={"hard": hard})

        def is_in_force():
            status = space.plane.get("resourcequota", "quota", space.name)["status"]
            return status["hard"] == hard and status["used"].keys() == hard.keys()

        wait_until("the quota to be in force", is_in_force)

    with Daemons(tmp_path) as daemons:
        start_controllers(daemons, space.plane, ["resourcequota"])
        space.add_node()
        set_quota(services="1", pods="0")
        llm = space.deploy()
        assert "limited: services=1" in llm.wait_for("Reconciled", "OverQuota")["message"]

        set_quota(services="2", pods="0")
        llm.wait_for("Reconciled", "InSync")
        assert "limited: pods=0" in llm.wait_for("Scheduled", "PodsRefused")["message"]

        set_quota(services="2", pods="1")
        space.new_pods(llm)
        llm.wait_for("Scheduled", "NonePending")


def test_one_that_the_operator_cannot_parse_says_so_and_stalls_no_other(plane, space):
    """As when the CRD is newer than the operator."""
    space.add_node()
    schema = ["spec", "versions", 0, "schema", "openAPIV3Schema"]
    fields, newer = [*schema, "properties", "spec", "properties"], {"novel": {"type": "string"}}
    broken = space.deploy("broken")
    with patched(plane, "crd", "llmdeployments.ullage.dev", fields, lambda known: known | newer):

        def takes_the_field():
            broken.edit(novel="yes")
            return broken.get()["spec"]["novel"]

        wait_until("the newer CRD", takes_the_field)
        assert "spec.novel" in broken.wait_for("Reconciled", "InvalidSpec")["message"]
        space.deploy().wait_for("Reconciled", "InSync")
        broken.edit(novel=None)
        broken.wait_for("Reconciled", "InSync")


def test_those_whose_calls_hang_stall_no_other(space, operator):
    space.add_node()
    # More than are reconciled at once.
    names = [f"stuck-{number}" for number in range(10)]

    def hangs(call):
        """Their writes, as behind a dead webhook, and every call for the first."""
        return "/stuck-" in call.path and (call.method != "GET" or "/stuck-0" in call.path)

    def owners(calls):
        return {name for name in names for call in calls if name in call.path}

    with operator.proxy.fault(hangs, hang) as met:
        stuck = [space.deploy(name, replicas=0) for name in names]
        # A call is given up after 30 s, which must not be what lets the others go on.
        wait_until("all to hang", lambda: len(owners(met)) == len(names), 20)
        space.deploy().wait_for("Reconciled", "InSync", 20)
        assert len(met) == len({call.path for call in met})
    for llm in stuck:
        llm.wait_for("Reconciled", "InSync")


def test_an_error_that_ends_kopfs_watch_ends_the_process_too(shared_operator):
    """kopf does not open it again, and an operator that lived on would be deaf."""
    shared_operator.start()
    with shared_operator.proxy.fault(lambda c: c.watches("llmdeployments"), end_with_error(500)):
        wait_until("the operator to exit", lambda: not shared_operator.is_running())
    assert shared_operator.stop() == 1
