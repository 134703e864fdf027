"""Who runs where and when. No I/O and no clock: the gateway and the simulation both run it."""
