"""The commands: each parses, calls the library and prints. Torch is imported only on use."""
