"""A forecaster as an agent of its own."""
