"""The pose formats of other photogrammetry tools and scanning apps."""
