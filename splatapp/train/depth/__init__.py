"""Known depths that training can follow: a capture's depth maps, a scan, or its SfM points."""
