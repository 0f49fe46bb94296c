"""Exports that open in a browser. `supersplat-viewer/` holds files of that npm package, unchanged."""
