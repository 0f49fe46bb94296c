"""Internal: the options of a run, and how they are read from files, flags and keywords."""
