"""What `segvcatch hunt` caught."""
