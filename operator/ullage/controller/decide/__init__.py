"""From what was observed to what should exist, with no I/O and no clock. Start at `decision`."""
