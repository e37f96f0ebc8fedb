"""`smd-bench`: SMD's step, the theory and the exact solver, each beside the usual way to do its job."""
