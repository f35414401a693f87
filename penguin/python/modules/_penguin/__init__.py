"""The classes that Penguin Python calls. They record their arguments, and C reads the records."""
