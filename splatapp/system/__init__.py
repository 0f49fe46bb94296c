"""Internal: the machine and its file system: cores, memory, folders, and writes that are safe to interrupt."""
