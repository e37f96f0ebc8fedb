"""`smd-train`: an image classifier, trained with one potential or a sweep of them."""
