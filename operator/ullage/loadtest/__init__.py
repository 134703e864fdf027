"""`ullage loadtest`: a closed-loop ramp of users against an OpenAI-compatible server.

`ramp` checks the `options`, opens one of the `servers`, and runs the `preflight` and the steps.
`analysis` turns what was measured into `results`, and `report` puts those into words.
"""
