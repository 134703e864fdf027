import asyncio

from ullage.controller.turns import Turns, Urgency


async def test_the_urgent_go_first_and_one_that_gave_up_takes_no_turn():
    turns, order = Turns(at_once=1, longest_seconds=600), []

    async def look(urgency):
        async with turns.take(urgency):
            order.append(urgency)

    async with turns.take(Urgency.ROUTINE):
        waiting = {urgency: asyncio.create_task(look(urgency)) for urgency in reversed(Urgency)}
        await asyncio.sleep(0)
        waiting.pop(Urgency.AUTOSCALED).cancel()
        assert order == []
    await asyncio.wait_for(asyncio.gather(*waiting.values()), 30)
    assert order == [Urgency.SCALING, Urgency.CHANGED, Urgency.ROUTINE]


async def test_a_reconcile_that_hangs_does_not_keep_its_turn():
    turns, went_on = Turns(at_once=1, longest_seconds=0.01), False
    async with asyncio.timeout(30), turns.take(Urgency.SCALING), turns.take(Urgency.ROUTINE):
        went_on = True
    assert went_on
