"""The way of one group: look up, admit, score, record."""
