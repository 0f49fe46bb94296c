"""The web server, and who may talk to it."""
