"""What a traced program can be turned into."""
