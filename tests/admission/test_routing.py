from collections import Counter

import pytest

from admission.rig import Rig, request
from ullage.admission.prefixes import PrefixIndex

TWO = ("r", "s")


def spread(requests):
    return Counter(each.replica for each in requests)


def test_replicas_are_filled_in_proportion_to_their_caches():
    rig = Rig(replicas=TWO)
    rig.read("s", cache_tokens=30_000)
    assert spread(rig.offer_many(20, 1000)) == {"r": 5, "s": 15}


def test_a_conversation_returns_to_the_replica_that_holds_it():
    rig = Rig(replicas=TWO)
    first_turns = rig.offer(*(request(400, prefix=(user, -user)) for user in range(1, 7)))
    rig.finish(*first_turns)
    for before in sorted(first_turns, key=lambda each: each.replica):
        (after,) = rig.offer(request(600, prefix=(*before.prefix, id(before))))
        assert after.replica == before.replica


def test_the_replica_with_the_prefix_is_passed_over_when_it_has_no_room():
    rig = Rig(replicas=TWO)
    (first,) = rig.offer(request(1000, prefix=(1,)))
    rig.finish(first)
    rig.read(first.replica, running_requests=5, kv_occupancy=0.99)
    assert rig.offer(request(1000, prefix=(1,)))[0].replica not in (first.replica, None)


def test_a_shared_system_prompt_makes_no_hot_spot():
    rig = Rig(cache=10**7, replicas=("r", "s", "t"))
    requests = rig.offer(*(request(2000, prefix=(1, 2, 3, 10 + n)) for n in range(30)))
    assert sorted(spread(requests).values()) == [10, 10, 10]


def test_prefixes_are_forgotten_as_the_cache_turns_over_and_within_a_bound():
    for spare_tokens, requests in ((10_000, 30), (10**12, 2000)):
        prefixes, first = PrefixIndex(), request(1000, prefix=(-1,))
        prefixes.remember(first, spare_tokens)
        assert prefixes.cached_tokens(first) == 1000
        for n in range(requests):
            prefixes.remember(request(1000, prefix=tuple(range(50 * n, 50 * n + 50))), spare_tokens)
        assert prefixes.cached_tokens(first) == 0


@pytest.mark.parametrize(
    "long",
    [{"prompt": 3000}, {"prompt": 1500, "needed_context_tokens": 3000}, {"prompt": 9000}],
    ids=["estimated", "exact", "too long for both"],
)
def test_a_long_prompt_waits_for_a_replica_with_the_context_and_short_ones_go_by(long):
    rig = Rig(replicas=(), slots=1)
    rig.read("long", context=8000)
    (blocker,) = rig.offer(request())
    rig.read("short", context=2000)
    waiting, short = rig.offer(request(**long), request())
    assert (waiting.replica, short.replica) == (None, "short")
    rig.finish(blocker)
    assert waiting.replica == "long"


def test_requests_wait_until_a_replica_opens():
    rig = Rig(replicas=())
    waiting = rig.offer(request())
    assert not rig.running
    rig.read()
    assert rig.running == waiting


def test_a_closed_replica_gets_nothing_new_and_is_forgotten_with_its_last_request():
    rig = Rig()
    (first,) = rig.offer(request())
    rig.controller.close("r")
    rig.offer(request())
    assert rig.running == [first]
    assert not rig.snapshot.replicas["r"].open
    rig.finish(first)
    assert rig.snapshot.replicas == {}


def test_a_retry_goes_first_and_to_another_replica():
    rig = Rig(replicas=TWO, slots=1)
    failed, other, _, queued = rig.offer_many(4)
    rig.controller.retry(failed, rig.now)
    rig.decide()
    rig.finish(other)
    assert (failed.replica, queued.replica) == (other.replica, None)


def test_a_retry_returns_to_the_only_replica():
    rig = Rig(slots=1)
    failed, queued = rig.offer_many(2)
    rig.controller.retry(failed, rig.now)
    rig.decide()
    assert (failed.replica, queued.replica) == ("r", None)


def test_a_retry_avoids_every_replica_that_failed_it_and_then_starts_over():
    rig = Rig(replicas="abcd")
    (failing,) = rig.offer(request())
    tried = []
    for _ in range(8):
        tried.append(failing.replica)
        rig.controller.retry(failing, rig.now)
        rig.decide()
    assert sorted(tried[:4]) == list("abcd")
    assert tried[4:] == tried[:4]
