"""The words for each symptom. They state what was seen, and give no cause."""
