"""Parsing and evaluating patsy formulas."""
