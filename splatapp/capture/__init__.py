"""What comes in: posed photos and seed points. Internal."""
