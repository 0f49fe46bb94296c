"""Photos and masks: finding their files, decoding them, and keeping them in memory."""
