"""What a finished run says of itself: pictures and report.html."""
