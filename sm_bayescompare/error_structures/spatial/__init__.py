"""Dependence between neighbouring regions: spatial errors, and a spatial lag of the response.

`weights` reads the user's W, `matrix` computes with it on one sample, and `errors` and `lag` bind
the two `structures`.
"""
