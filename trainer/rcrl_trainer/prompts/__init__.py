"""Prompts for training and evaluation."""

from .sources import BUILT_IN, load_prompts

__all__ = ["BUILT_IN", "load_prompts"]
