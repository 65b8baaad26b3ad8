"""SOM's opponent model as data: a causal graph that all opponents share, and each one's examples and rule."""
