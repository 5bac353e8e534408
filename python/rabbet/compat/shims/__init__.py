"""With this folder first on the module path, its modules hide the packages of their names."""
