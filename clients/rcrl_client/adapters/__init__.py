"""One module per trainer (`trl`, `verl`, `openrlhf`), each of which imports that trainer, and the core they share."""
