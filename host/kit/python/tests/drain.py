import unittest
from types import SimpleNamespace

from penstock import Receive
from plugin import drain


class Test(unittest.TestCase):
    def test_it_receives_while_messages_come(self):
        self.assertEqual(drain("start", SimpleNamespace(empties=0, failures=0), {}), Receive(4))
