"""The operator. A reconcile observes, decides, renders, applies and reports."""
