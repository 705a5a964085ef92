"""Reading a commit's checks and a pull request from GitHub's REST API."""
