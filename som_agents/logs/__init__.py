"""Opponent models learned from logs of anyone's past actions (docs/learning.md)."""

from som_agents.logs.learned_model import LearnedModel
from som_agents.logs.learning import learn

__all__ = ["LearnedModel", "learn"]
