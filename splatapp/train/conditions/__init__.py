"""Looks at a few photos before a run begins, to settle the options for light and sky that are left unset."""
