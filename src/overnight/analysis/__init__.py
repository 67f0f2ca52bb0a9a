"""Analysis measures how gradient noise aligns with the Hessian, at each kept checkpoint of a run."""
