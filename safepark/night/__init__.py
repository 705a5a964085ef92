"""A night works through a list, each task in a worktree of its own, and lands what is proven on one branch."""
