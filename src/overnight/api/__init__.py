"""The commands as functions. `overnight` itself offers them; the command line only calls and prints."""
