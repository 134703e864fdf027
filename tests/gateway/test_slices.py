import pytest

from ullage.gateway.backends.discovery import ready_replicas


def slice_of(address, family="IPv4", **conditions):
    endpoint = {"addresses": [address], "targetRef": {"name": "pod"}, "conditions": conditions}
    return {"addressType": family, "ports": [{"name": "http", "port": 81}], "endpoints": [endpoint]}


@pytest.mark.parametrize(
    ("slices", "expected"),
    [
        ([slice_of("10.0.0.1")], {"pod": "http://10.0.0.1:81"}),
        ([slice_of("fd00::1", "IPv6")], {"pod": "http://[fd00::1]:81"}),
        ([slice_of("fd00::1", "IPv6"), slice_of("10.0.0.1")], {"pod": "http://10.0.0.1:81"}),
        ([slice_of("10.0.0.1", ready=False)], {}),
        ([slice_of("10.0.0.1", ready=True, serving=False)], {}),
        ([slice_of("10.0.0.1"), slice_of("10.0.0.1", terminating=True)], {}),
        ([{"ports": None, "endpoints": None}], {}),
        ([{"endpoints": [{"addresses": ["10.0.0.1"]}]}], {"10.0.0.1": "http://10.0.0.1:8000"}),
    ],
    ids=[
        "no condition means ready",
        "IPv6",
        "two families are one pod",
        "unready",
        "published though unready",
        "in two slices at once",
        "an empty Service",
        "written by hand",
    ],
)
def test_replicas_are_the_pods_that_take_work(slices, expected):
    assert ready_replicas(slices) == expected
