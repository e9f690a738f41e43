"""A run's life: its settings, stage boundaries, counted steps, retries and amendments."""
