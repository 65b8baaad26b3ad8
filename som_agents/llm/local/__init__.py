"""Hugging Face models that run in this process. Nothing heavy is imported before the first call."""
