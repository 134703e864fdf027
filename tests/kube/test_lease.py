import asyncio

import pytest

from ullage.kube.errors import KubeError
from ullage.kube.lease import Lease


class Server:
    """Keeps one Lease, and refuses a write that is based on an older version."""

    def __init__(self):
        self.stored, self.seconds, self.after_get = None, 0.0, None

    async def get(self, *_):
        live, meanwhile, self.after_get = self.stored, self.after_get, None
        if meanwhile:
            await meanwhile()
        return live

    async def create(self, lease):
        await self.replace(lease)

    async def replace(self, lease):
        version = self.stored["metadata"]["resourceVersion"] if self.stored else None
        if lease["metadata"].get("resourceVersion") != version:
            raise KubeError(409, "Conflict", "changed")
        self.stored = lease | {"metadata": {"resourceVersion": (version or 0) + 1}}

    def candidate(self, identity):
        return Lease(self, "ullage", "ullage", identity, 15, lambda: self.seconds)


@pytest.fixture
def server():
    return Server()


async def test_a_silent_leader_stops_before_its_successor_begins(server):
    first, second = server.candidate("a"), server.candidate("b")
    await first.attempt()
    holders = []
    for server.seconds in range(17):
        await second.attempt()
        holders.append("a" * first.is_held() + "b" * second.is_held())
    assert holders == ["a"] * 10 + [""] * 5 + ["b"] * 2
    assert server.stored["spec"]["leaseTransitions"] == 1


async def test_a_leader_that_renews_is_never_replaced(server):
    first, second = server.candidate("a"), server.candidate("b")
    for server.seconds in range(0, 60, 3):
        await first.attempt()
        await second.attempt()
        assert (first.is_held(), second.is_held()) == (True, False)


async def test_of_two_that_find_it_free_one_gets_it(server):
    first, second = server.candidate("a"), server.candidate("b")
    server.after_get = second.attempt
    await first.attempt()
    assert (first.is_held(), second.is_held()) == (False, True)


async def test_nobody_waits_after_a_release_or_a_restart_in_the_same_pod(server):
    first, restarted, second = map(server.candidate, "aab")
    await first.attempt()
    await second.release()
    await restarted.attempt()
    assert restarted.is_held()
    await restarted.release()
    await second.attempt()
    assert (restarted.is_held(), second.is_held()) == (False, True)


async def test_one_renewal_that_hangs_does_not_cost_the_lease(server, monkeypatch):
    leader, held = server.candidate("a"), []

    async def hang():
        server.seconds += 6
        raise TimeoutError

    async def sleep(seconds):
        server.seconds += seconds
        held.append(leader.is_held())
        server.after_get = hang if len(held) == 1 else None
        if len(held) == 4:
            raise asyncio.CancelledError

    monkeypatch.setattr(asyncio, "sleep", sleep)
    with pytest.raises(asyncio.CancelledError):
        await leader.run()
    assert held == [True] * 4
