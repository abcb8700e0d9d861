"""What jobs return, and the form in which it is stored."""
