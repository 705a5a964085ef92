"""Every operation starts here: it finds or opens its run, and learns who the run's agent is."""
