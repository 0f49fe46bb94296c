"""Camera paths for videos: through the photos, round the subject, or through saved keyframes."""
