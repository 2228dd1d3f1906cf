"""What a finished run says of itself: checks on each class, pictures, and report.html."""
