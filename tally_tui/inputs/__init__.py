"""From flags and files to settings and segments."""
