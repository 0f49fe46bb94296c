"""PLY files: the container, the standard 3DGS layout, and PlayCanvas's compressed layout.

The reader is our own. plyfile is under the GPL. Open3D returns every promised point of a truncated file with only a
warning, and is a heavy import that needs system libraries which training should not depend on.
"""
