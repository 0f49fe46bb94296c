"""What sits round the loop: limits, the clock, control flags, pausing, and running out of memory."""
