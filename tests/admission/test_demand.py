"""What a gateway tells the autoscaler."""

from ullage.admission.controller import AdmissionController
from ullage.admission.queue import QueueBounds
from ullage.admission.request import AdmissionRequest
from ullage.vllm.metrics import EngineLoad


def controller_with(requests, replica=True):
    controller = AdmissionController(QueueBounds(2, 10**9, 30), max_num_seqs=1)
    if replica:
        controller.report("a", EngineLoad(0, 0, 0.0, 10_000), 0, 0)
    requests = [AdmissionRequest("client", 100, 20) for _ in range(requests)]
    for request in requests:
        controller.offer(request, 1)
        controller.decide(1)
    return controller, requests


def test_a_gateway_that_never_had_a_request_has_no_idle_time():
    controller, _ = controller_with(0)
    controller.demand(5)
    assert (controller.demand(9).idle_seconds, controller.demand(9).uptime_seconds) == (None, 4)


def test_work_is_offered_whether_it_runs_waits_or_is_refused():
    demand = controller_with(5)[0].demand(2)
    assert (demand.offered_requests_total, demand.offered_tokens_total) == (5, 600)
    assert (demand.queued_requests, demand.queued_tokens, demand.open_requests) == (2, 240, 3)
    assert (demand.unserved_requests_total, demand.relayed_tokens_total) == (2, 100)


def test_each_refusal_counts_once():
    controller, requests = controller_with(3, replica=False)
    controller.decide(40)
    for request in requests:
        controller.finish(request, 40, completed=False)
    assert controller.demand(41).unserved_requests_total == 3


def test_a_client_that_leaves_the_queue_is_unserved_and_was_activity():
    controller, (request,) = controller_with(1, replica=False)
    controller.finish(request, 3, completed=False)
    assert (controller.demand(10).unserved_requests_total, controller.demand(10).idle_seconds) == (
        1,
        7,
    )


def test_a_long_answer_is_activity_until_it_ends_and_is_relayed_at_its_true_length():
    controller, (request,) = controller_with(1)
    assert controller.demand(500).idle_seconds == 0
    request.output_tokens = 7
    controller.finish(request, 600, completed=True)
    assert (controller.demand(610).idle_seconds, controller.demand(610).relayed_tokens_total) == (
        10,
        107,
    )


def test_a_retry_is_no_new_work():
    controller, (request,) = controller_with(1)
    controller.retry(request, 2)
    controller.decide(2)
    assert (
        controller.demand(3).offered_tokens_total,
        controller.demand(3).relayed_tokens_total,
    ) == (120, 100)
