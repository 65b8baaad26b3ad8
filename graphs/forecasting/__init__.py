"""Cheap statistical forecasters of a rival's next action, weighted by their track record. They use no model."""
