import unittest

from penstock import Record
from plugin import transform


class Test(unittest.TestCase):
    def test_it_marks_objects(self):
        self.assertEqual(transform(Record(b'{"id":1}')), {"id": 1, "seen": True})
