"""The dump as data: its typed model, its JSON form, and the names and limits that the capture shares."""
