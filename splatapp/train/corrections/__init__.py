"""Numbers that are learnt for each training photo, such as its exposure and its pose."""
