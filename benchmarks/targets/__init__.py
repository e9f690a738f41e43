"""A real judge against vLLM: its speed, and how near its rewards stay to the whole model's."""
