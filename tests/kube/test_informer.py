import asyncio

import pytest

from ullage.controller.observe.transforms import transform_child, transform_pod
from ullage.kube.errors import KubeError
from ullage.kube.informer import Informer
from ullage.kube.kinds import POD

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
    informer = Informer(api, POD, group_of=lambda _: GROUP, on_change=changes.append)
    running = asyncio.create_task(informer.run())
    await asyncio.wait_for(api.watching_again.wait(), 30)
    running.cancel()
    assert [pod["metadata"]["name"] for pod in informer.group(GROUP)] == ["a", "c"]
    assert changes == [GROUP] * 4


class HastyApi:
    """Its watches end at once, as behind a proxy that cannot stream."""

    def __init__(self, *items):
        self._items, self._watched = items, False

    async def pages(self, *_):
        yield {"items": self._items, "metadata": {"resourceVersion": "1"}}

    async def watch(self, *_):
        assert not self._watched, "opened again without a pause"
        self._watched = True
        for event in ():
            yield event


async def listed(*items, **options):
    informer = Informer(HastyApi(*items), POD, group_of=lambda _: GROUP, on_change=id, **options)
    with pytest.raises(KubeError, match="ended as soon as it began"):
        await informer.run_until_failure()
    return [each["metadata"]["name"] for each in informer.group(GROUP)]


async def test_a_watch_that_ends_at_once_is_a_failure_and_no_hot_loop():
    assert await listed(item("a")) == ["a"]


async def test_an_object_that_cannot_be_trimmed_is_left_out_and_ends_nothing():
    whole = item("b") | {"spec": {"containers": []}}
    assert await listed(item("a"), whole, keep=transform_pod) == ["b"]


async def test_a_child_with_a_nameless_field_manager_is_kept():
    child = item("a")
    child["metadata"]["managedFields"] = [{"operation": "Update", "fieldsV1": {"f:spec": {}}}]
    assert await listed(child, keep=transform_child) == ["a"]
