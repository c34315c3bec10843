"""The functions of `import rlzoo` that run things. The commands are thin callers of these."""
