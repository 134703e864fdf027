"""Two operators at once. Each names another image for the gateway, so a fight would show."""

import signal
from contextlib import ExitStack

import pytest

from integration.faulty_proxy import refuse
from integration.proxied_operator import proxied_operator
from testbed.waiting import wait_until


class Pair:
    """The first leads and has made a gateway, and the second stands by."""

    def __init__(self, space, start, *first_flags):
        self._plane = space.plane
        self.first = start("first", *first_flags)
        space.add_node()
        self.llm = space.deploy(gateway={"enabled": True})
        self.first.wait_for_role(leader=True)
        self.second = start("second")
        self.second.wait_for_role(leader=False)
        self.wait_for_the_gateway_of(self.first)

    def holder(self):
        return self._plane.get("lease", "ullage", "ullage")["spec"]["holderIdentity"]

    def gateway(self):
        return self.llm.children("deployments", "gateway")[0]

    def wait_for_the_gateway_of(self, operator):
        def image():
            return self.gateway()["spec"]["template"]["spec"]["containers"][0]["image"]

        wait_until(f"the image of {operator.name}", lambda: image() == operator.image)

    def scale(self, replicas):
        self.llm.edit(replicas=replicas)
        self.llm.wait_for_status(replicas=replicas)

    def assert_only_one_acts(self, leader, standby):
        written, generation = standby.writes(), self.gateway()["metadata"]["generation"]
        self.scale(self.llm.get()["spec"]["replicas"] + 1)
        calls, seen = standby.proxy.calls, len(standby.proxy.calls)
        wait_until(
            "the standby to look at the Lease twice",
            lambda: sum("/leases/" in call.path for call in calls[seen:]) >= 2,
        )
        assert (self.holder(), standby.writes()) == (leader.name, written)
        assert self.gateway()["metadata"]["generation"] == generation
        assert standby.page("/healthz")[0] == 200


@pytest.fixture
def pair(bare_space, no_operator, tmp_path):
    plane = bare_space.plane
    with ExitStack() as stack:
        stack.callback(plane.delete, "lease", "ullage", "ullage")

        def start(name, *flags):
            return stack.enter_context(proxied_operator(plane, tmp_path, name, *flags))

        yield lambda *first_flags: Pair(bare_space, start, *first_flags)


def test_two_operators_do_not_fight_and_sigterm_hands_over_without_a_wait(pair):
    # No test would wait for this term to end.
    both = pair("--lease-seconds=600")
    both.assert_only_one_acts(both.first, both.second)
    assert both.second.writes() == []

    assert both.first.stop() == 0
    both.wait_for_the_gateway_of(both.second)
    assert both.holder() == "second"


def test_a_leader_that_was_frozen_wakes_as_the_standby_and_takes_over_after_a_sigkill(pair):
    both = pair()
    first, second = both.first, both.second
    first.send(signal.SIGSTOP)
    try:
        # It will wake to news of this edit, and of a gateway with another image than its own.
        both.scale(2)
        both.wait_for_the_gateway_of(second)
        written = first.writes()
    finally:
        first.send(signal.SIGCONT)
    first.wait_for_role(leader=False)
    both.assert_only_one_acts(second, first)
    assert first.writes() == written

    second.send(signal.SIGKILL)
    both.scale(1)
    both.wait_for_the_gateway_of(first)
    assert "Traceback" not in first.log()


def test_a_leader_that_cannot_renew_stops_writing_though_its_other_calls_would_pass(pair):
    both = pair()
    with both.first.proxy.fault(lambda call: "/leases" in call.path, refuse):
        both.wait_for_the_gateway_of(both.second)
        both.assert_only_one_acts(both.second, both.first)
    assert both.first.writes()[-1].at < both.second.writes()[0].at
