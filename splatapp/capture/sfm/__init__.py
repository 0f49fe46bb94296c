"""Pose recovery: from plain photos or a video to a COLMAP capture."""
