"""The built-in algorithms, one file each. A file added here needs no other edit."""
