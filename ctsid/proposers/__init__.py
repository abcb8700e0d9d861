"""What finds candidates. A proposer may use any loss, and never removes another's candidate."""
