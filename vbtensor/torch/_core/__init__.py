"""What a tensor of the dialect holds, and the rules that all its ops share."""
