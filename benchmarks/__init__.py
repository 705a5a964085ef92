"""`make bench`: every figure as a ratio to something measured beside it. See docs/benchmarks.md."""
