"""`smd-margin`: maximum-margin classifiers, beside their predicted limits."""
