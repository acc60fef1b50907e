"""Encode one row of JSON as training saw it, in a process that never imports torch.

python examples/encode_request.py criteo.features '{"I1": 3, "C1": "68fd1e64", ...}'
"""

import json
import sys

from gpu_loader import Features

features, row = Features.load(sys.argv[1]), json.loads(sys.argv[2])
arrays = features.encode({name: [value] for name, value in row.items()}, only=["dense", "sparse"])
print(json.dumps({name: array.tolist() for name, array in arrays.items()}))
