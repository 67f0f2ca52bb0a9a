"""Evaluation scores a model on multiple-choice tasks and on plain text."""
