"""The bottom layer, which all may import: errors, options, seeds, specs and text files."""
