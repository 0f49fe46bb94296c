"""Structure from motion (SfM): makes a COLMAP capture from plain photos or a video."""
