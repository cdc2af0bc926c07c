"""Random intercepts and slopes, on top of any other error structure.

`structures` has the public classes, and `terms` reads their columns. `layout` arranges the effects
in blocks, on which `system` factorizes V and `posterior` estimates them. `bound` joins these.
"""
