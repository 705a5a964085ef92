"""The supervisor launches an agent and sees it through, and the monitor notices one that has stopped."""
