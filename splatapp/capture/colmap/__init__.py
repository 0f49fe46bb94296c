"""Reads COLMAP models.

The reader is our own because pycolmap 4.2 trusts its input. It loads a truncated cameras.bin or points3D.bin with no
error, cuts a name in a text model at its first space, drops the last image if its blank keypoint line was stripped, and
hangs or runs out of memory on a damaged count. It also has no wheel for Linux on Arm, and is known to crash in the same
process as torch.
"""
