"""SOG: Gaussians as lossless WebP images and codebooks, in a ZIP file or a folder."""
