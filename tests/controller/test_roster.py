from ullage.controller.roster import Roster

CHAT = ("team", "chat")


def metadata(generation):
    return {"namespace": "team", "name": "chat", "uid": "1", "generation": generation}


class Cluster:
    def __init__(self):
        self.stored, self.woken = [metadata(1)], []
        self.roster = Roster(self, None, self.woken.append)
        self.roster.hear(metadata(1))
        self.woken.clear()

    async def pages(self, *_, **__):
        yield {"items": [{"metadata": each} for each in self.stored]}

    async def deafness(self, audits):
        return [await self.roster.audit() or self.roster.is_deaf() for _ in range(audits)]


async def test_a_quiet_cluster_is_no_dead_watch_and_wakes_nothing():
    cluster = Cluster()
    assert not any(await cluster.deafness(5))
    assert cluster.woken == []


async def test_an_edit_that_the_watch_missed_is_acted_on_and_shows_it_dead():
    cluster = Cluster()
    cluster.stored = [metadata(2)]
    assert await cluster.deafness(3) == [False, False, True]
    assert cluster.woken == [CHAT] * 3
    cluster.roster.hear(metadata(2))
    assert not cluster.roster.is_deaf()


async def test_a_deletion_that_the_watch_missed_is_acted_on_once():
    cluster = Cluster()
    cluster.stored = []
    assert not any(await cluster.deafness(4))
    assert (cluster.woken, cluster.roster.keys()) == ([CHAT], set())
