"""Does a policy learn a two-stage rubric from the real service? Run `python -m benchmarks.tiny --help`."""
