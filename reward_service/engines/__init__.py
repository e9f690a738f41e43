"""What runs the judge model. Engines import nothing else of the service."""
