"""What flows and runners need from Salt on the master."""
