"""`smd-study`: tune each row of a plan on validation, run fresh seeds of the winner, and compare the rows."""
