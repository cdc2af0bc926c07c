"""The average over subsets of a model's terms: from a design to a search problem, and back.

1. `layout` arranges the terms into groups of columns, which define the model space.
   `subset_weights` applies the model prior to it.
2. `error_nodes` builds one quadrature rule in the error parameters for all subsets.
3. `reduction` turns the data and the prior into a scaled problem for the `engines`.
4. `marginal_search` or `ssvs_search`, the two subclasses of `search.Search`, runs an engine and
   returns a `search_result.SearchResult`.
5. `members` computes the posteriors of a sample of subsets, for intervals and predictions.

Likelihoods that are not normal bypass the engines: `student_search` and `glm_search` score every
subset approximately and refit a sample, with the shared steps in `screening`.
"""
