"""Which crash a gateway's incident belongs to."""

import pytest

from controller.world import World, exited
from samples import gpu_node
from ullage.api.diagnosis import Diagnosis
from ullage.api.failure import Incident
from ullage.api.gateway_report import GatewayReport


@pytest.mark.parametrize(
    ("phase", "noted_at", "is_its_own"),
    [
        ("runtime", 119, True),
        ("runtime", 99, False),
        ("runtime", 140, False),
        ("host_memory", 119, True),
        ("unknown", 119, True),
        # The last container's death, noticed as this one started.
        ("preflight", 101, False),
        ("graph_capture", 101, False),
    ],
)
def test_traffic_is_told_only_of_the_container_that_served_it(phase, noted_at, is_its_own):
    world = World().reconcile(nodes=[gpu_node()])
    counts = {"active_requests": 3, "active_tokens": 9, "queued_requests": 0, "queued_tokens": 0}
    incident = Incident(replica="a", seconds_ago=150 - noted_at, **counts)
    world.reconcile(
        150,
        pods=[world.engine("a", lastState=exited(started=100, finished=120))],
        diagnoses={"a": Diagnosis(phase=phase, cause="It died.")},
        gateway_reports={"one": GatewayReport(incidents=[incident])},
    )
    assert (world.status.last_failure.traffic is not None) == is_its_own
