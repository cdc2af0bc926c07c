"""Covariance structures of the errors, and priors on their parameters.

The errors have covariance sigma² V(eta). `base` defines the interface, `absorbed_effects` projects
out fixed effects, and `future_errors` holds forecasts. The other modules define structures.
"""
