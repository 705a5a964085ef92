"""These files are loaded by the project's own test runners, within the sandbox. They import nothing of safepark."""
