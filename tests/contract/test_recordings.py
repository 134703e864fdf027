"""Replay recorded answers of real vLLM. On the real engine this shows that they are current."""

import json
import re

import pytest

from contract.engines import Engines
from contract.probes import PROBES
from contract.record import RECORDINGS
from contract.wire import Page, events, exchange, named_events, scrape
from real_vllm.install import SUPPORTED_VERSIONS

# These must be equal. Other values need only the same type, and null fields may be left out.
EXACT_FIELDS = {
    *("object", "model", "role", "index", "finish_reason", "completion_tokens", "max_model_len"),
    *("owned_by", "version", "type", "param", "code", "detail", "error"),
    *("status", "reason", "stop_reason", "sequence_number", "output_tokens"),
}
OPAQUE_FIELDS = {"tokens", "permission"}
CACHE_LABELS = {
    *("engine", "block_size", "cache_dtype", "enable_prefix_caching", "gpu_memory_utilization"),
    *("num_gpu_blocks", "num_gpu_blocks_override", "kv_cache_memory_bytes"),
    *("kv_cache_size_tokens", "kv_cache_max_concurrency"),
}


@pytest.fixture(scope="module", params=SUPPORTED_VERSIONS)
def version(request):
    return request.param


@pytest.fixture(scope="module")
def playing(version, engines, request):
    if version == engines.version:
        yield request.getfixturevalue("server")
    elif engines.real:
        pytest.skip(f"the real engine is {engines.version}")
    else:
        with Engines(real=False, version=version).start() as server:
            yield server


def wording(message):
    """Of pydantic's report only the place and the problem's first clause count."""
    report = re.search(r"'loc': '[^']*', 'msg': '[^',]*", message)
    return message[: message.index("{")] + report[0] if report else message


def shape(value, field=None):
    if field == "message" and isinstance(value, str):
        return wording(value)
    if isinstance(value, dict):
        return {name: shape(item, name) for name, item in value.items() if item is not None}
    if isinstance(value, list) and field not in OPAQUE_FIELDS:
        return [shape(item) for item in value]
    return value if field in EXACT_FIELDS or value == "[DONE]" else type(value).__name__


def outline(reply):
    if not reply["body"]:
        return reply["status"], None, None
    if not reply["content_type"].startswith("text/event-stream"):
        return reply["status"], reply["content_type"], shape(json.loads(reply["body"]))
    read = named_events if reply["body"].startswith("event: ") else events
    return reply["status"], reply["content_type"], shape(read(reply["body"]))


def series(page, names):
    """Each family's type, and its series with all their labels, bucket bounds included."""
    return {
        name: (family.type, sorted((s.name, sorted(s.labels.items())) for s in family.samples))
        for name, family in page.families.items()
        if name in names
    }


@pytest.mark.parametrize("name", PROBES)
def test_the_answer_has_the_recorded_shape_and_error_message(playing, version, name):
    recorded = json.loads((RECORDINGS / version / "exchanges.json").read_text())
    assert outline(exchange(playing, *PROBES[name])) == outline(recorded[name])


def test_the_metrics_have_the_recorded_names_types_labels_and_buckets(playing, version):
    recorded = Page((RECORDINGS / version / "metrics-under-load.txt").read_text())
    names = recorded.families.keys() - {"vllm:cache_config_info"}
    assert {"vllm:kv_cache_usage_perc", "vllm:num_requests_waiting"} < names
    assert series(scrape(playing), names) == series(recorded, names)


def test_the_cache_settings_are_published_with_their_recorded_values(playing, version):
    page = Page((RECORDINGS / version / "metrics-under-load.txt").read_text())
    (recorded,) = page.samples("cache_config_info")
    (live,) = scrape(playing).samples("cache_config_info")
    assert live.labels.keys() >= CACHE_LABELS
    assert live.labels == {name: recorded.labels.get(name) for name in live.labels}
