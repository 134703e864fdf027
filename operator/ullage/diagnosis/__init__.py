"""Explains an engine's failure from its log.

Start at `reader.LogReader`. `history` matches the lines and records each launch in a `run.Run`,
and `verdict` turns that into a diagnosis.
"""
