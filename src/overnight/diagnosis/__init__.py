"""Check that this machine trains correctly, and measure how fast."""
