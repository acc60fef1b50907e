"""`gpu-loader fit`: the columns that its flags choose, the fit, and a summary of it."""
