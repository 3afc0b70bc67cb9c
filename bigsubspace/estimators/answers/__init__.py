"""What a fitted classifier can be asked."""
