"""Results to read and to take away: plots, the HTML page and exports."""
