"""Hypothesis strings as equalities, inequalities and expressions."""
