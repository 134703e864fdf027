import asyncio

from ullage.kube.errors import KubeError
from ullage.kube.kinds import POD
from ullage.kube.mirror import Mirror

GROUP = ("team", "chat")


def item(name):
    return {"metadata": {"name": name, "uid": name, "resourceVersion": "1"}}


class ExpiringApi:
    """A watch that expires once, while pod b is deleted unseen."""

    def __init__(self):
        self.listings = [[item("a"), item("b")], [item("a"), item("c")]]
        self.watching_again = asyncio.Event()

    async def pages(self, *_):
        yield {"items": self.listings.pop(0), "metadata": {"resourceVersion": "1"}}

    async def watch(self, *_):
        if not self.listings:
            self.watching_again.set()
            await asyncio.Event().wait()
        yield {"type": "ADDED", "object": item("c")}
        raise KubeError(410, "Expired", "too old resource version")


async def test_a_deletion_during_a_gap_in_the_watch_is_noticed():
    api, changes = ExpiringApi(), []
    mirror = Mirror(api, POD, group_of=lambda _: GROUP, on_change=changes.append)
    running = asyncio.create_task(mirror.run())
    await asyncio.wait_for(api.watching_again.wait(), 30)
    running.cancel()
    assert [pod["metadata"]["name"] for pod in mirror.group(GROUP)] == ["a", "c"]
    assert changes == [GROUP] * 4
