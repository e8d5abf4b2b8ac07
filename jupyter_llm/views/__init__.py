"""What results are shown with: blocks, each with its HTML and its plain text."""
