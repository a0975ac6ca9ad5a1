"""The estimators of the two papers, their searches, and our additions to them."""
