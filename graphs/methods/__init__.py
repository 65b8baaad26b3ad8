"""One graph for each method, with only its paper's steps."""
