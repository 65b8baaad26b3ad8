"""K-Level Reasoning: predict each opponent as a thinker one level below, and answer the predictions."""
