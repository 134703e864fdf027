"""`ullage loadtest`: a closed-loop ramp of users against an OpenAI-compatible server.

`run` checks the options and opens one of the `servers`. `ramp` runs the `preflight` and then the
steps. `analysis` turns what was measured into `results`, and `report` puts those into words.
"""
