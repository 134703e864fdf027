import asyncio
from contextlib import asynccontextmanager

import uvloop

from ullage.controller import work_queue
from ullage.controller.work_queue import Priority, WorkQueue

CHAT = ("team", "chat")


@asynccontextmanager
async def running(queue, reconcile, keys=list):
    task = asyncio.create_task(queue.run(reconcile, keys))
    async with asyncio.timeout(30):
        yield
    task.cancel()


async def test_a_hanging_or_failing_deployment_holds_up_no_other_and_is_tried_again(monkeypatch):
    monkeypatch.setattr(work_queue, "_RECONCILES_AT_ONCE", 1)
    monkeypatch.setattr(work_queue, "_LONGEST_SLOT_SECONDS", 0.01)
    monkeypatch.setattr(work_queue, "_FIRST_RETRY_SECONDS", 0.01)
    queue, calls, retried, served = WorkQueue(), [], asyncio.Event(), asyncio.Event()

    async def reconcile(key, _):
        calls.append(key[1])
        if key[1] == "hanging":
            queue.add(key, Priority.SCALING)
            await asyncio.Event().wait()
        if key[1] == "failing" and calls.count("failing") == 1:
            raise ValueError("a bug")
        (retried if key[1] == "failing" else served).set()

    async with running(queue, reconcile):
        for name in ("hanging", "hanging", "failing", "healthy", "healthy"):
            queue.add(("team", name))
        await asyncio.gather(served.wait(), retried.wait())
    assert sorted(calls) == ["failing", "failing", "hanging", "healthy"]


async def test_a_reconcile_is_told_whether_something_changed_or_time_passed():
    queue, priorities, done = WorkQueue(), [], asyncio.Event()

    async def reconcile(key, priority):
        priorities.append(priority)
        if len(priorities) == 2:
            queue.add(key)
        if len(priorities) == 3:
            queue.add_all()
        if len(priorities) == 4:
            done.set()
        return 0.01 if len(priorities) == 1 else 3600

    async with running(queue, reconcile, lambda: [CHAT]):
        await done.wait()
    assert priorities == [Priority.CHANGED, Priority.ROUTINE, Priority.CHANGED, Priority.ROUTINE]


async def test_the_urgent_go_first_and_one_that_waits_can_become_urgent(monkeypatch):
    monkeypatch.setattr(work_queue, "_RECONCILES_AT_ONCE", 1)
    monkeypatch.setattr(work_queue, "_DEBOUNCE_SECONDS", 0)
    queue, order = WorkQueue(), asyncio.Queue()
    for name, priority in [("a", "ROUTINE"), ("b", "ROUTINE"), ("c", "CHANGED"), ("b", "SCALING")]:
        queue.add(("team", name), Priority[priority])
    await asyncio.sleep(0.001)
    async with running(queue, lambda key, _: order.put(key[1])):
        assert [await order.get() for _ in range(3)] == ["b", "c", "a"]


async def test_one_that_changed_before_the_queue_ran_is_reconciled():
    """A standby operator hears of a deletion, after which the key is no longer listed."""
    queue, reconciled = WorkQueue(), asyncio.Queue()
    queue.add(CHAT)
    async with running(queue, lambda key, _: reconciled.put(key)):
        assert await reconciled.get() == CHAT


async def test_a_failure_that_queues_its_own_reconcile_still_backs_off(monkeypatch):
    queue, waits_seconds, done, sleep = WorkQueue(), [], asyncio.Event(), asyncio.sleep

    async def count_sleep(seconds):
        waits_seconds.append(seconds)
        await sleep(0)

    async def reconcile(key, _):
        if len(waits_seconds) == 10:
            return done.set()
        queue.add(key)
        raise ValueError("other words each time")

    monkeypatch.setattr(asyncio, "sleep", count_sleep)
    monkeypatch.setattr(work_queue, "_DEBOUNCE_SECONDS", 0)
    async with running(queue, reconcile, lambda: [CHAT]):
        await done.wait()
    assert waits_seconds[0] < 0.2 < 3 <= waits_seconds[-1] < 4


def test_on_the_operators_own_event_loop_a_key_can_be_added_twice_with_no_delay():
    """uvloop's timer for no delay is another class than asyncio's."""

    async def reconciled():
        queue, keys = WorkQueue(), asyncio.Queue()
        queue.add(CHAT, Priority.SCALING)
        queue.add(CHAT, Priority.SCALING)
        async with running(queue, lambda key, _: keys.put(key)):
            return await keys.get()

    assert uvloop.run(reconciled()) == CHAT
