"""These pure rules read a run, and decide which events follow."""
