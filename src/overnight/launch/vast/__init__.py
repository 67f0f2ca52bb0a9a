"""Rent a machine on Vast.ai, train on it, fetch the model and stop paying."""
