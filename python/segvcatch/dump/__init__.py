"""The dump: its model, and how it is read, written and kept in a folder."""
