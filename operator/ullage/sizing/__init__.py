"""The memory budget: GPU memory = weights + KV cache + runtime + reserve.

`planner.py` is the way in. It has `choice.py` try GPUs, for each of which `budget.py` searches for
the flags: `items.py` lists what the model takes, and `cache.py` turns the rest into seats.
"""
