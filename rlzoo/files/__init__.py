"""Reading files as people have them, and writing ours so that a crash loses nothing."""
