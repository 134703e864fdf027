"""Explains an engine's failure from its log.

Start at `reader.LogReader`. `parser` matches the lines and records each launch in a `Run`,
and `verdict` turns that into a diagnosis. To know a new failure, add it to `faults`.
"""
