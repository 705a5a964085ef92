"""A gate runs on a clean copy of the work, in a sandbox, and gives a result for each test."""
