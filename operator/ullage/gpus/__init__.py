"""GPUs: the table of known cards, and the pools that a cluster's nodes form.

Start at `nodes.find_pools`, or at `pools.pool_for_product` for a card without a cluster. A node's
labels are read into offers, equal offers form a pool, and `affinity` keeps pods on that pool.
"""
