import pytest

from ullage.vllm.metrics import EngineLoad, MetricsUnreadable, parse_load

REQUESTS = """\
# TYPE vllm:num_requests_running gauge
vllm:num_requests_running{engine="0",model_name="a} 9"} 4.0
vllm:num_requests_waiting{engine="0",model_name="m"} 6.0
vllm:num_requests_waiting_by_reason{engine="0",model_name="m",reason="capacity"} 6.0
"""
NEW, OLD = "vllm:kv_cache_usage_perc 0.75\n", "vllm:gpu_cache_usage_perc 0.75\n"


@pytest.mark.parametrize("occupancy", [NEW, OLD, OLD + NEW])
def test_either_name_of_the_kv_metric_is_read_and_nothing_is_counted_twice(occupancy):
    assert parse_load(REQUESTS + occupancy) == EngineLoad(4, 6, 0.75)


def test_data_parallel_ranks_add_their_requests_and_average_their_caches():
    second = REQUESTS.replace('engine="0"', 'engine="1"')
    caches = 'vllm:kv_cache_usage_perc{engine="0"} 1\nvllm:kv_cache_usage_perc{engine="1"} 0.5\n'
    assert parse_load(REQUESTS + second + caches) == EngineLoad(8, 12, 0.75)


@pytest.mark.parametrize(
    ("page", "words"),
    [
        (REQUESTS, "lack vllm:kv_cache_usage_perc"),
        (REQUESTS + "vllm:kv_cache_usage_perc NaN\n", "lack vllm:kv_cache_usage_perc"),
        ("<html>Not found</html>", "lack vllm:num_requests_running"),
        (REQUESTS + "vllm:kv_cache_usage_perc{ full\n", "not in the Prometheus format"),
        (REQUESTS + "vllm:kv_cache_usage_perc 1e308\n" * 2, "lack vllm:kv_cache_usage_perc"),
        pytest.param(REQUESTS * 10_000, "too many series", id="a flood"),
    ],
)
def test_a_missing_figure_is_an_error_and_never_a_zero(page, words):
    with pytest.raises(MetricsUnreadable, match=words):
        parse_load(page)
