"""Predictive distributions of new and future rows."""
