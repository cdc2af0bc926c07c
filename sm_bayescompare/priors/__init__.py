"""Priors on coefficients and on models."""
