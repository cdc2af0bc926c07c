"""Frequentist tests, sandwich covariances and statsmodels results."""
