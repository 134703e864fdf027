"""The operator. A reconcile runs observe, decide, apply, report: see `reconciler`."""
