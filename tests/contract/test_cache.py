import pytest

from contract.engines import BLOCK_TOKENS, BLOCKS, MODEL
from contract.overload import OUTPUT_TOKENS, PROMPT_TOKENS, SEQUENCES, idle, overload
from contract.wire import COMPLETIONS, completion, exactly, scrape, sent, token_ids
from testbed.waiting import wait_until


@pytest.fixture(scope="module")
def run(server):
    return overload(server)


def test_the_metrics_and_the_log_state_the_cache_size(server):
    (config,) = scrape(server).samples("cache_config_info")
    expected = {
        "block_size": str(BLOCK_TOKENS),
        "num_gpu_blocks": str(BLOCKS),
        "kv_cache_size_tokens": "768",
        "kv_cache_max_concurrency": "1.5",
    }
    assert {name: config.labels[name] for name in expected} == expected
    line = "KV cache size: 768 tokens, Maximum concurrency for 512 tokens per request: 1.50x"
    assert line in server.log()


def test_a_full_cache_preempts_and_still_finishes_every_sequence(run):
    assert run.growth(run.after, "num_preemptions_total") > 0
    assert [choice["finish_reason"] for choice in run.answer["choices"]] == ["length"] * SEQUENCES
    assert run.answer["usage"]["completion_tokens"] == SEQUENCES * OUTPUT_TOKENS


def test_before_0_35_a_preemption_is_counted_only_when_its_victim_runs_again(run, engines):
    none_finished = [
        page
        for page in run.during
        if run.growth(page, "request_success_total", finished_reason="length") == 0
    ]
    past_prefill = 2 * SEQUENCES
    assert any(
        page.load[0] < 8 and run.growth(page, "generation_tokens_total") > past_prefill
        for page in none_finished
    )
    counted_at_once = any(run.growth(page, "num_preemptions_total") for page in none_finished)
    assert counted_at_once == (engines.release >= (0, 35))


def test_sequences_queue_for_capacity_when_the_cache_is_full(run):
    running, waiting = run.fullest.load
    assert running + waiting <= SEQUENCES
    assert run.fullest.value("kv_cache_usage_perc") > 0.8
    assert run.fullest.value("num_requests_waiting_by_reason", reason="capacity") == waiting


def test_usage_is_a_share_of_all_blocks_but_one_and_returns_to_zero(run):
    used_blocks = run.fullest.value("kv_cache_usage_perc", model_name=MODEL) * (BLOCKS - 1)
    assert used_blocks == pytest.approx(round(used_blocks))
    assert run.after.value("kv_cache_usage_perc") == 0


@pytest.mark.parametrize(
    ("name", "labels", "growth"),
    [
        ("prompt_tokens_total", {}, SEQUENCES * PROMPT_TOKENS),
        ("generation_tokens_total", {}, SEQUENCES * OUTPUT_TOKENS),
        ("request_success_total", {"finished_reason": "length"}, SEQUENCES),
        ("time_to_first_token_seconds_count", {}, SEQUENCES),
        ("inter_token_latency_seconds_count", {}, SEQUENCES * (OUTPUT_TOKENS - 1)),
        ("e2e_request_latency_seconds_count", {}, SEQUENCES),
        ("request_queue_time_seconds_count", {}, SEQUENCES),
        ("request_prompt_tokens_sum", {}, SEQUENCES * PROMPT_TOKENS),
        ("request_generation_tokens_sum", {}, SEQUENCES * OUTPUT_TOKENS),
    ],
)
def test_counters_count_a_preempted_sequence_once(run, name, labels, growth):
    assert run.growth(run.after, name, **labels) == growth


@pytest.mark.parametrize("stream", [True, False])
def test_a_client_that_leaves_frees_its_blocks_and_is_not_counted(server, stream):
    def generated_tokens(page):
        return page.value("generation_tokens_total") - before.value("generation_tokens_total")

    def finished(page):
        return sum(sample.value for sample in page.samples("request_success_total"))

    before = idle(server)
    with sent(server, COMPLETIONS, completion(prompt=token_ids(9), stream=stream, **exactly(500))):
        wait_until("the first tokens", lambda: generated_tokens(scrape(server)) > 1, 120, 0.02)
    after = idle(server)
    assert generated_tokens(after) < 500
    assert after.value("kv_cache_usage_perc") == 0
    assert finished(after) == finished(before)
