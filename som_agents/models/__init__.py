"""Chat models that the package itself provides."""
