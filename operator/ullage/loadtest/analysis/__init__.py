"""From requests and metrics to the figures of each step, the bottleneck and the advice. Pure."""
