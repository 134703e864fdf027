"""Admission control: which request runs on which replica, and when. Start at `controller`.

It has no I/O and no clock, so the gateway and the simulation run the same code.
"""
