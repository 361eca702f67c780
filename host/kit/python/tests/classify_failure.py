import unittest
from types import SimpleNamespace

from plugin import classify_failure


class Test(unittest.TestCase):
    def test_a_missing_object_is_tried_again(self):
        self.assertEqual(classify_failure(SimpleNamespace(code="NoSuchKey", attempt=1)), "retry")
