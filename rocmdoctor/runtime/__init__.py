"""The predictor, the planner and the memory fit, for any backend. This package is pure."""
