"""`segvcatch why`: turns a crash into a reproducer, and changes one thing at a time to prove its cause."""
