"""One reader for each request format."""
