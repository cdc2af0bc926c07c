"""An unknown power of the response, as one more parameter beside those of any error structure.

`structure` has what the user states, `bound` the computations on one sample, and `basis` the few
columns that span the transformed response at every power.
"""
