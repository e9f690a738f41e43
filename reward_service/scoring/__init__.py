"""From a group to its rewards. It knows no store and no HTTP."""
