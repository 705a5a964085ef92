"""Things the server can evaluate by itself. One module for each kind."""
