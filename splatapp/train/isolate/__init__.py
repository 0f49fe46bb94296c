"""`--isolate`: finds the subject, and makes a mask of it in each photo."""
