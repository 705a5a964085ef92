"""Events, the transition table and the fold turn a run's log into its state."""
