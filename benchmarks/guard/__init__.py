"""What the guard stops, spares and costs on a real judge. Run `python -m benchmarks.guard --help`."""
