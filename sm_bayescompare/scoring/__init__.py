"""Out-of-sample scores: leave-one-out, backtests and stacking weights."""
