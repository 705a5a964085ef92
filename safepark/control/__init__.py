"""These are the things that a person, or another host, does to a run."""
