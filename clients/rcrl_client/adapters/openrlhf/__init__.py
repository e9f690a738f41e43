"""OpenRLHF: a launcher that opens the run once, and an executor for the rollout workers that joins it."""
