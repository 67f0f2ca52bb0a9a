"""What runs and caches take on disk, and what of that can go. Nothing here loads torch."""
