"""The autoscaler's policy: how many replicas a load needs. It has no I/O and no clock.

Start at `policy.decide_replicas`. Each `tick` adds the `signals` to the `history`, the `rules`
each propose a count, the largest wins, and `stabilization` delays a scale-down.
"""
