"""Rent a machine on Vast.ai, train on it, bring the model home and stop paying."""
