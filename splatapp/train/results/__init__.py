"""What training measures and writes: scores, the final survey, curves, checkpoints and splats.ply."""
