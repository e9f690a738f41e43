# Adds a KL penalty against the starting model.
extends: creative_writing
kl: 0.04
