"""Per-clip measures, intervals and trivial baselines."""
