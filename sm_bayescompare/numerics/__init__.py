"""Quadrature, matrix factorisations and Student t mixtures. These modules use arrays only."""
