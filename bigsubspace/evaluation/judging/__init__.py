"""The passes that classify held-out images, and the counts that they bring back."""
