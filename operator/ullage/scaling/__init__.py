"""The autoscaler's policy: how many replicas a load needs. It has no I/O and no clock.

Start at `policy.decide_replicas`. Each tick adds the `signals` to the `history`, the `by_*` rules
each propose a count, `recommendation` takes the largest, and `stabilization` delays a scale-down.
"""
