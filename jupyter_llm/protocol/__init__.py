"""What clients and workers say to each other, and the record by which a worker is found."""
