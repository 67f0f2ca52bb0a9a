"""Arithmetic of size, memory and cost, given speed as a number. No torch."""
