"""Plans experiments and plays their matches."""
