"""What sits around the loop: limits, the clock, control flags, pausing, and running out of memory."""
