"""Running commands that a run provably owns, up to a whole agent."""
