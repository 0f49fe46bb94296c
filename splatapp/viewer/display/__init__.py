"""Turns a model into the picture in a browser tab: coordinates, camera, display settings and drawing."""
