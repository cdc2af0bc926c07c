"""From a stated model to its evidence (marginal likelihood) and posterior.

The model is y = X beta + u with Var(u) = sigma² V(eta), where eta holds the error parameters. A
node is one value of eta. Given a node, the prior integrates beta and sigma out, so only eta needs
numerical integration. OLS is the case of no error parameters and one node.

`fit()` and `bayes_factor()` take the same path, with one model and with two:

1. `Specification` states a model: design, error structure, prior, likelihood and hypotheses.
   `Restriction` solves the hypotheses for a subspace of coefficients.
2. `ModelSet` holds the compared specifications. It splits their coefficients into a flat part and
   a proper part (`prior_partition`), and binds each prior to that split as a `BoundPrior`.
3. `PosteriorFit` reduces the data to an `RFactor` at each node, from which the `BoundPrior`
   computes the evidence given that node. `Integral` chooses the nodes and sums over them.
4. A log Bayes factor is the difference of two entries of `ModelSet.log_evidences`.
5. `NodePosterior` is one fit's posterior, as a mixture over its nodes. `Posterior` pools one or
   more of them into the means, covariance and quantiles that results report.

`ClassicalFit` computes the frequentist figures that are shown beside these.
"""
