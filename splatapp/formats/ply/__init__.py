"""PLY files: the container, the standard 3DGS layout, and PlayCanvas's compressed layout."""
