"""The zoo in verl. verl loads `plugin` by itself, through an entry point."""
