import asyncio

from ullage.controller.workers import Cause, Workers


async def test_a_hanging_or_failing_deployment_holds_up_no_other_and_is_tried_again():
    workers, calls, retried, served = Workers(), [], asyncio.Event(), asyncio.Event()

    async def reconcile(key, cause):
        calls.append(key[1])
        if key[1] == "hanging":
            await asyncio.Event().wait()
        if key[1] == "failing" and calls.count("failing") == 1:
            raise ValueError("a bug")
        (retried if key[1] == "failing" else served).set()

    running = asyncio.create_task(workers.run(reconcile, []))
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

    running = asyncio.create_task(workers.run(reconcile, [("team", "chat")]))
    await asyncio.wait_for(done.wait(), 30)
    running.cancel()
    assert causes == [Cause.ITSELF, Cause.TIME, Cause.ITSELF, Cause.NODES]
