"""Internal: torch.distributed, and nothing about splats."""
