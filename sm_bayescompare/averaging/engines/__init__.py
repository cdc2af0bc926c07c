"""Enumeration and sampling of subsets of regressors, on arrays only.

`space` defines the models and their prior, `scores` their evidence, and `problem` the input and
output of a search. `model_prior_summary` sums the prior. There are three engines:

- `enumeration` runs `tree` in parallel and accumulates `enumeration_totals`. It is exact, unless
  `skipping` omits subtrees within a proven bound.
- `sampling` starts `chains` from `mode_search`, with moves from `tuning`. They score `flips` with
  `sweep_matrix`. `inclusion_estimate` and `model_list` turn their output into one posterior.
- `ssvs` is the Gibbs sampler for the spike-and-slab prior.
"""
