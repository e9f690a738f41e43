"""Does a policy that praises itself stop under the guard? Run `python -m benchmarks.unlearning --help`."""
