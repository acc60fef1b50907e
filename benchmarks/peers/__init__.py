"""Other loaders, run beside this one."""
