"""With this folder first on the module path, its modules hide the packages of their names.

The `.egg-info` files answer programs that ask `importlib.metadata` whether those are installed.
They are not `.dist-info` folders, since the wheel's build would leave those out.
"""
