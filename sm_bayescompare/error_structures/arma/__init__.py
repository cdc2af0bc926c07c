"""ARMA errors, and the algorithms that whiten them.

`structures` has the public classes. `bound.BoundARMA` applies one to a design and selects a
`process.Whitener`. All three give the exact likelihood, and differ in cost:

==================  ==============================  =========================================
Module              Applies to                      Cost that grows with the rows
==================  ==============================  =========================================
`banded`            any sample                      one banded solve for each node
`filtering`         series without gaps             one filter for each distinct MA polynomial
`lagged_products`   one series with few gaps        one set of cross-products for all nodes
==================  ==============================  =========================================
"""
