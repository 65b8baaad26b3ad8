"""The opponent model: forecasters of an opponent's next action, weighed by their track record."""
