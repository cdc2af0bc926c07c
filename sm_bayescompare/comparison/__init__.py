"""The statistics of each comparison of models or hypotheses, without tables or plots."""
