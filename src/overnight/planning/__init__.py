"""The arithmetic of size, speed, memory and cost. It reads no file or device: those are given as numbers."""
