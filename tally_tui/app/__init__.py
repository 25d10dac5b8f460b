"""Running in a terminal: the app, and the watching of its files."""
