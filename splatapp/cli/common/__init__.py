"""What several commands share: flags, signals, the terminal, and care for the files that they write."""
