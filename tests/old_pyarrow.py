"""What `make test-floors` leaves out, because its pyarrow cannot write it or read it back.

That is decimal32, list views, a fixed-size list that is null, elements under a null struct, dictionaries
inside lists or structs, and pages of a chosen number of rows.
"""

import pyarrow as pa
import pytest

IS_OLD = int(pa.__version__.partition(".")[0]) < 27
needs_new_pyarrow = pytest.mark.skipif(IS_OLD, reason="this pyarrow cannot write such a file")
