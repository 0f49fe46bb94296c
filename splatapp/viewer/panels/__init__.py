"""The control panel beside the picture."""
