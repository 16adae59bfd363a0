"""Taking earlier studies from an archive into the rules."""
