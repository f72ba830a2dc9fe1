"""One job: its pipeline, its folder and its processes; and sweeps of jobs."""
