"""`smd-linear`: simulations of linear regression, beside what the theory predicts."""
