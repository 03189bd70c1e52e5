"""The integer IR: graphs whose every tensor has a proven range."""
