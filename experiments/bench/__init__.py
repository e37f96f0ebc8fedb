"""`smd-bench`: the time and memory of one step."""
