import unittest
from types import SimpleNamespace

from penstock import Object
from plugin import classify_message


class Test(unittest.TestCase):
    def test_it_reads_its_own_shape(self):
        message = SimpleNamespace(body='{"bucket":"logs","key":"a"}')
        self.assertEqual(classify_message(message), [Object("logs", "a")])
