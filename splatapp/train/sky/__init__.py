"""The sky: where photos show it, the distant Gaussians that hold it, and the space that it proves empty."""
