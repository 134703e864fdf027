import asyncio

from ullage.controller.workers import Cause, Workers

CHAT = ("team", "chat")


async def test_a_hanging_or_failing_deployment_holds_up_no_other_and_is_tried_again():
    workers, calls, retried, served = Workers(), [], asyncio.Event(), asyncio.Event()

    async def reconcile(key, cause):
        calls.append(key[1])
        if key[1] == "hanging":
            await asyncio.Event().wait()
        if key[1] == "failing" and calls.count("failing") == 1:
            raise ValueError("a bug")
        (retried if key[1] == "failing" else served).set()

    running = asyncio.create_task(workers.run(reconcile, list))
    await asyncio.sleep(0)
    for name in ("hanging", "hanging", "failing", "healthy", "healthy"):
        workers.wake(("team", name))
    await asyncio.wait_for(asyncio.gather(served.wait(), retried.wait()), 30)
    running.cancel()
    assert sorted(calls) == ["failing", "failing", "hanging", "healthy"]


async def test_a_reconcile_is_told_whether_something_changed_or_time_passed():
    workers, causes, done = Workers(), [], asyncio.Event()

    async def reconcile(key, cause):
        causes.append(cause)
        if len(causes) == 2:
            workers.wake(key)
        if len(causes) == 3:
            workers.wake_all()
        if len(causes) < 4:
            return 0.01
        done.set()
        return None

    running = asyncio.create_task(workers.run(reconcile, lambda: [CHAT]))
    await asyncio.wait_for(done.wait(), 30)
    running.cancel()
    assert causes == [Cause.ITSELF, Cause.TIME, Cause.ITSELF, Cause.NODES]


async def test_one_that_appears_just_as_the_workers_start_is_reconciled():
    workers, known, seen = Workers(), {}, asyncio.Queue()
    running = asyncio.create_task(workers.run(lambda key, _: seen.put(key), lambda: known))
    known[CHAT] = None
    workers.wake(CHAT)
    assert await asyncio.wait_for(seen.get(), 30) == CHAT
    running.cancel()


async def test_a_failure_that_wakes_its_own_reconcile_still_backs_off(monkeypatch):
    workers, waits_seconds, done, sleep = Workers(), [0], asyncio.Event(), asyncio.sleep

    async def count_sleep(seconds):
        waits_seconds[-1] += seconds
        await sleep(0)

    async def reconcile(key, cause):
        if len(waits_seconds) == 10:
            return done.set()
        waits_seconds.append(0)
        workers.wake(key)
        raise ValueError("other words each time")

    monkeypatch.setattr(asyncio, "sleep", count_sleep)
    running = asyncio.create_task(workers.run(reconcile, lambda: [CHAT]))
    await asyncio.wait_for(done.wait(), 30)
    running.cancel()
    assert waits_seconds[1] < 0.2 < 3 <= waits_seconds[-1] < 4
