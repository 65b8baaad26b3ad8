"""Entropy-Guided In-Context Learning and Adaptive CoT Reasoning: its contexts, and its ways to look ahead."""

from som_agents.graphs.entropy.wiring import entropy_cot, multi_cot, single_cot, tree_cot

__all__ = ["entropy_cot", "multi_cot", "single_cot", "tree_cot"]
