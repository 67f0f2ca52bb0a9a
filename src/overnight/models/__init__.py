"""The GPT, generation, and the device and precision that they run in."""
