from ullage.controller.resync import Resync

CHAT = ("team", "chat")


def metadata(generation):
    return {"namespace": "team", "name": "chat", "uid": "1", "generation": generation}


class Cluster:
    def __init__(self):
        self.stored, self.queued = [metadata(1)], []
        self.resync = Resync(self, None, self.queued.append)
        self.resync.on_event(metadata(1))
        self.queued.clear()

    async def pages(self, *_, **__):
        yield {"items": [{"metadata": each} for each in self.stored]}

    async def watch_is_dead(self, resyncs):
        return [await self.resync.resync() or self.resync.is_watch_dead() for _ in range(resyncs)]


async def test_a_quiet_cluster_is_no_dead_watch_and_wakes_nothing():
    cluster = Cluster()
    assert not any(await cluster.watch_is_dead(5))
    assert cluster.queued == []


async def test_an_edit_that_the_watch_missed_is_acted_on_and_shows_it_dead():
    cluster = Cluster()
    cluster.stored = [metadata(2)]
    assert await cluster.watch_is_dead(3) == [False, False, True]
    assert cluster.queued == [CHAT] * 3
    cluster.resync.on_event(metadata(2))
    assert not cluster.resync.is_watch_dead()


async def test_a_deletion_that_the_watch_missed_is_acted_on_once():
    cluster = Cluster()
    cluster.stored = []
    assert not any(await cluster.watch_is_dead(4))
    assert (cluster.queued, cluster.resync.keys()) == ([CHAT], set())
