"""Reads transforms.json, in the dialects of Blender, instant-ngp and nerfstudio."""
