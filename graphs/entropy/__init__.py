"""Entropy-Guided In-Context Learning and Adaptive CoT Reasoning: its contexts, and its ways to look ahead."""
