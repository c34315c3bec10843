"""The command line. Heavy libraries load only inside the commands that need them."""
