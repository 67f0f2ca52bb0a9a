"""Documents become conversations: a teacher writes the questions, and each answer is a passage's own words."""
