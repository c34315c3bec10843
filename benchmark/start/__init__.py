"""The start checkpoint, which `rlzoo warmstart` remakes."""
