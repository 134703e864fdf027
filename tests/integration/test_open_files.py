"""Containers often start with a soft limit of 1,024 open files, and each pod to read takes one."""

import resource

import pytest
from prometheus_client.parser import text_string_to_metric_families

from integration.proxied_operator import proxied_operator
from testbed.waiting import wait_until

USUAL_FILES = 1024


@pytest.fixture
def usual_limit():
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    if hard <= USUAL_FILES:
        pytest.skip("the hard limit on open files leaves nothing to raise")
    resource.setrlimit(resource.RLIMIT_NOFILE, (USUAL_FILES, hard))
    yield
    resource.setrlimit(resource.RLIMIT_NOFILE, (soft, hard))


def test_the_operator_raises_its_limit(plane, no_operator, usual_limit, tmp_path):
    with proxied_operator(plane, tmp_path, "only") as operator:
        operator.wait_for_role(leader=True)
        # Stopping kopf while it still starts takes five seconds.
        wait_until("kopf", lambda: any(c.watches("llmdeployments") for c in operator.proxy.calls))
        families = text_string_to_metric_families(operator.page("/metrics")[1])
    values = {sample.name: sample.value for family in families for sample in family.samples}
    assert values["process_max_fds"] > USUAL_FILES
