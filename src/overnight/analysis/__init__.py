"""How gradient noise lines up with the Hessian, at each kept checkpoint of a run."""
