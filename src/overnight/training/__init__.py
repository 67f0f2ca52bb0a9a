"""The loop, and the budget, schedule, optimizer and checkpoints that it uses."""
