"""From a group to its rewards."""
