"""The whole job as each tool's user would write it. Each script writes only into the current directory."""
