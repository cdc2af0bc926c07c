"""Generalised linear models: logit, probit, Poisson and negative binomial.

`families` has each row's log likelihood, and `problem` sums it over a subspace of the coefficients.
`reference` fits the null model that sets a comparison's priors. `laplace` and `sampling` integrate,
and `fit` chooses between them. docs/glm.md gives the method.
"""
