"""Each ceiling, reached on the simulated engine, alone and behind the real gateway."""

import asyncio
from contextlib import AsyncExitStack
from unittest.mock import Mock

import pytest

from contract.engines import simulate
from gateway.rig import Rig
from ullage.loadtest.ramp import Order, run_ramp
from ullage.loadtest.records import LatencyTarget, Subject
from ullage.loadtest.url_target import Addresses, url_target
from ullage.loadtest.workload import Lengths, Workload

# The flags, the simulation's settings, and the engine's slots. Each misses by a wide margin.
ENGINES = {
    "cache": (["--num-gpu-blocks-override=32"], {}, 64),
    "slots": ([], {}, 2),
    "compute": ([], {"tokens_per_second": 20}, 64),
    "errors": ([], {"unprofiled_bytes_per_token": "16Mi"}, 64),
}


async def ramp(ceiling, behind_gateway):
    flags, settings, slots = ENGINES[ceiling]
    settings = {"tokens_per_second": 100} | settings
    async with AsyncExitStack() as stack:
        starting = simulate("--max-model-len=256", f"--max-num-seqs={slots}", *flags, **settings)
        engine = await asyncio.to_thread(stack.enter_context, starting)
        addresses = Addresses(engine.url)
        if behind_gateway:
            rig = Rig(stack)
            stack.push_async_callback(rig.close)
            await rig.start(engine, max_num_seqs=slots)
            addresses = Addresses(rig.url, [engine.url])
        speed = 40 if ceiling == "compute" else 0
        target = LatencyTarget(first_token_seconds=0.5, tokens_per_second_per_user=speed)
        lengths = Lengths(100, 4 if ceiling == "compute" else 40)
        order = Order([24], 1.2, Workload([lengths]), target, 120, 1000, 60)
        subject = Subject(name="simulated", model="", max_num_seqs=slots)
        async with url_target(addresses, subject, None) as server:
            return await run_ramp(server, order, None, Mock())


@pytest.mark.parametrize("behind_gateway", [False, True])
async def test_each_ceiling_is_named(behind_gateway):
    reports = await asyncio.gather(*(ramp(ceiling, behind_gateway) for ceiling in ENGINES))
    verdicts = [report.verdict for report in reports]
    assert [verdict.ceiling for verdict in verdicts] == list(ENGINES), verdicts
    for report in reports[:2]:
        assert report.steps[0].mean_input_tokens == 100
        assert report.steps[0].peak_queue_depth > 0
