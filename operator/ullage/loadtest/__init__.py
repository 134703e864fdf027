"""The ramp of users against a served model, its verdict and its report."""
