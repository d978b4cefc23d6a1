"""What the numbers are, in plain torch ops and with no routing. Every route must give these results."""
