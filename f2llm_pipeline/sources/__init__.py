"""What a source's files mean: their names, their layouts and the tables that they join."""
