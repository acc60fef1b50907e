import pytest

from tests.jobs import deepspeed, horovodrun, run

pytestmark = pytest.mark.slow


def test_horovodrun(training):
    run(horovodrun(2, *training.arguments))
    training.check("horovod", 2)


def test_deepspeed(training):
    run(deepspeed(2, *training.arguments))
    training.check("deepspeed", 2)
