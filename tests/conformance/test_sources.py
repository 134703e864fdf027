"""Ullage's rules against the source of vLLM's releases. The first run downloads them."""

import ast
import re

import pytest

from conformance.source_reading import (
    accepted,
    assigned,
    commands,
    config_nodes,
    constants,
    named,
    nodes,
    option_names,
    text,
)
from ullage.api.facts import ModelShape
from ullage.api.units import GIB
from ullage.gpus.pools import pool_for_product
from ullage.vllm.command_line import full_name
from ullage.vllm.known_flags import ADVICE_BY_OWNED_FLAG, UNCOUNTED_FLAGS
from ullage.vllm.metrics import parse_load
from ullage.vllm.rules import context_limit_tokens, default_batch_limits, memory_rules
from ullage.vllm.versions import EngineVersion, drains_on_sigterm, logs_prompts_by_default
from vllm_rules.record import HOTFIXES, RELEASES, read_record

parse = EngineVersion.parse


@pytest.fixture(scope="module", params=RELEASES + HOTFIXES)
def version(request):
    yield request.param
    nodes.cache_clear()
    text.cache_clear()


@pytest.fixture
def rules(version):
    return memory_rules(parse(version))


def defaults(tree_nodes, name):
    return [value.value for value in assigned(tree_nodes, name) if isinstance(value, ast.Constant)]


def uses(version, pattern, attribute):
    return any(getattr(node, "attr", None) == attribute for node in nodes(version, pattern))


def test_the_record_is_what_the_source_accepts(version):
    """tests/vllm_rules/test_record.py checks the rendered command lines against the record."""
    recorded = read_record()[str(parse(version))]
    assert recorded <= accepted(version) if version in HOTFIXES else recorded == accepted(version)


def test_the_vllm_command_serves_a_positional_model(version):
    assert commands(version)["vllm"] == "vllm.entrypoints.cli.main:main"
    assert ("model_tag",) in option_names(version)
    (model,) = assigned(nodes(version, "entrypoints/cli/serve.py"), "args.model")
    assert ast.unparse(model) == "args.model_tag"


def test_the_guard_knows_every_other_name_of_the_flags_that_it_watches(version):
    for watched in (set(ADVICE_BY_OWNED_FLAG), set(UNCOUNTED_FLAGS)):
        for names in option_names(version):
            assert {full_name(name) in watched for name in names} in ({True}, {False}), names


def test_the_default_block_size(version, rules):
    stated = defaults(config_nodes(version), "DEFAULT_BLOCK_SIZE")
    # Older releases set it in the platform, before the special cases.
    sizes = stated or defaults(nodes(version, "platforms/cuda.py"), "cache_config.block_size")
    assert sizes[0] == rules.block_tokens


@pytest.mark.parametrize("card", ["L4", "A100-80GB", "H100", "B200"])
def test_the_default_batch_limits(version, rules, card):
    pool = pool_for_product(card)
    branch = next(
        node
        for node in nodes(version, "engine/arg_utils.py")
        if isinstance(node, ast.If) and "device_memory >=" in ast.unparse(node.test)
    )
    while isinstance(branch, ast.If) and not _holds(branch.test, pool):
        branch = branch.orelse[0] if len(branch.orelse) == 1 else ast.Module(branch.orelse, [])
    limits = default_batch_limits(rules, pool)
    assert _for_server(branch, "default_max_num_seqs") == limits.sequences
    assert _for_server(branch, "default_max_num_batched_tokens") == limits.tokens


def _holds(condition, pool):
    condition = ast.unparse(condition)
    least_gib = int(re.search(r"device_memory >= (\d+) \* GiB_bytes", condition)[1])
    excluded = re.findall(r"'(\w+)' not in device_name", condition)
    is_excluded = any(name in pool.product.lower() for name in excluded)
    return pool.device_memory_bytes >= least_gib * GIB and not is_excluded


def _for_server(branch, name):
    (table,) = assigned(branch.body, name)
    by_use = dict(zip(map(ast.unparse, table.keys), table.values, strict=True))
    return by_use["UsageContext.OPENAI_API_SERVER"].value


def test_whether_graphs_are_profiled_and_count_against_the_budget(version, rules):
    profiles = uses(version, "v1/worker/gpu_worker.py", "profile_cudagraph_memory")
    estimate = defaults(nodes(version, "envs.py"), "VLLM_MEMORY_PROFILER_ESTIMATE_CUDAGRAPHS")
    assert (rules.profiles_graphs, rules.graphs_in_budget) == (profiles, estimate == [True])


def test_whether_the_cache_is_sized_after_warmup(version, rules):
    assert rules.sizes_after_warmup == ("--enable-extensible-kv-cache" in accepted(version))


def test_whether_all_reduce_is_fused_by_default(version, rules):
    setting = '"fuse_allreduce_rms": enable_allreduce_rms_fusion'
    assert rules.fused_all_reduce == (setting in text(version, "config/vllm.py"))


def test_whether_the_yarn_factor_extends_the_context(version):
    function = named(config_nodes(version), "_get_and_verify_max_len")
    (unscaled,) = (
        constants(ast.walk(node))
        for node in ast.walk(function)
        if isinstance(node, ast.Compare) and ast.unparse(node).startswith("rope_type not in")
    )
    shape = ModelShape.model_construct(max_context_tokens=1, yarn_context_tokens=4)
    assert context_limit_tokens(shape, parse(version)) == (1 if "yarn" in unscaled else 4)


def test_the_metrics_that_ullage_reads_are_exported(version):
    names = constants(nodes(version, "v1/metrics/loggers.py"))
    page = "".join(f"{name} 1\n" for name in set(names) if re.fullmatch(r"vllm:\w+", name))
    load = parse_load(page)
    assert (load.running_requests, load.waiting_requests, load.kv_occupancy) == (1, 1, 1)


def test_the_engine_core_waits_for_requests_where_ullage_relies_on_it(version):
    waits = uses(version, "v1/engine/core.py", "shutdown_timeout")
    assert drains_on_sigterm(parse(version)) == waits


def test_whether_prompts_are_logged_by_default(version):
    arguments = nodes(version, "engine/arg_utils.py")
    is_quiet = defaults(arguments, "enable_log_requests") == [False]
    assert logs_prompts_by_default(parse(version)) != is_quiet


def test_the_revision_also_pins_the_tokenizer(version):
    values = assigned(config_nodes(version), "self.tokenizer_revision")
    assert "self.revision" in map(ast.unparse, values)


def test_the_pods_variables_and_probe_mean_something(version):
    assert {"VLLM_CACHE_ROOT", "VLLM_NO_USAGE_STATS"} <= set(constants(nodes(version, "envs.py")))
    assert '@router.get("/health"' in text(version, "entrypoints/**/*.py")


def test_an_ipv6_host_opens_a_socket_that_takes_ipv4_too(version):
    """The drain hook and port forwarding come over IPv4's loopback."""
    source = text(version, "entrypoints/**/*.py")
    (body,) = re.findall(r"(?ms)^def create_server_socket\(.*?^    return sock$", source)
    assert ("AF_INET6" in body, "V6ONLY" in body) == (True, False)
