"""Many runs read together: a sweep's folder, the groups of seeds, their ranking and their scaling law."""
