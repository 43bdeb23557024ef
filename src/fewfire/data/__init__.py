"""What the data is, and the way from it to the network's rows and back."""
