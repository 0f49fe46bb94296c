"""Point clouds that are tables of text: XYZ, PTS, CSV and the rows of a PCD."""
