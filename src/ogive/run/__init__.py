"""One job, its folder, and sweeps of jobs."""
