"""`ullage status`: its options and views. `ullage.status` reads the cluster."""
