"""`smd-compare`: the runs of `smd-train`, side by side."""
