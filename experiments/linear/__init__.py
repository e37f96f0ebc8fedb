"""`smd-linear`: SMD on linear regression, beside the risk that the theory predicts."""
