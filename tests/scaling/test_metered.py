"""What a gateway tells the autoscaler."""

from ullage.admission.gate import QueueBounds
from ullage.admission.metered import MeteredGate
from ullage.admission.ticket import Ticket
from ullage.vllm.metrics import EngineLoad


def gate_with(requests, replica=True):
    gate = MeteredGate(QueueBounds(2, 10**9, 30), max_num_seqs=1)
    if replica:
        gate.report("a", EngineLoad(0, 0, 0.0, 10_000), 0, 0)
    tickets = [Ticket("client", 100, 20) for _ in range(requests)]
    for ticket in tickets:
        gate.offer(ticket, 1)
        gate.decide(1)
    return gate, tickets


def test_a_gateway_that_never_had_a_request_has_no_idle_time():
    gate, _ = gate_with(0)
    gate.demand(5)
    assert (gate.demand(9).idle_seconds, gate.demand(9).uptime_seconds) == (None, 4)


def test_work_is_offered_whether_it_runs_waits_or_is_refused():
    demand = gate_with(5)[0].demand(2)
    assert (demand.offered_requests_total, demand.offered_tokens_total) == (5, 600)
    assert (demand.queued_requests, demand.queued_tokens, demand.open_requests) == (2, 240, 3)
    assert (demand.unserved_requests_total, demand.relayed_tokens_total) == (2, 100)


def test_each_refusal_counts_once():
    gate, tickets = gate_with(3, replica=False)
    gate.decide(40)
    for ticket in tickets:
        gate.finish(ticket, 40, completed=False)
    assert gate.demand(41).unserved_requests_total == 3


def test_a_client_that_leaves_the_queue_is_unserved_and_was_activity():
    gate, (ticket,) = gate_with(1, replica=False)
    gate.finish(ticket, 3, completed=False)
    assert (gate.demand(10).unserved_requests_total, gate.demand(10).idle_seconds) == (1, 7)


def test_a_long_answer_is_activity_until_it_ends_and_is_relayed_at_its_true_length():
    gate, (ticket,) = gate_with(1)
    assert gate.demand(500).idle_seconds == 0
    ticket.output_tokens = 7
    gate.finish(ticket, 600, completed=True)
    assert (gate.demand(610).idle_seconds, gate.demand(610).relayed_tokens_total) == (10, 107)


def test_a_retry_is_no_new_work():
    gate, (ticket,) = gate_with(1)
    gate.retry(ticket, 2)
    gate.decide(2)
    assert (gate.demand(3).offered_tokens_total, gate.demand(3).relayed_tokens_total) == (120, 100)
