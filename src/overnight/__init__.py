"""Turn text and a budget into the best language model that the budget buys."""
