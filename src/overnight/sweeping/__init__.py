"""Train the runs of a sweep: which they are, the text that they share, and the processes that train them."""
