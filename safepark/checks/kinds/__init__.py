"""One module for each kind of condition, named after it and holding its `KIND`."""
