"""The local engine against vLLM and a peer, side by side."""
