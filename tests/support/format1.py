"""The first release's clusters, for the tests that need no other."""

from tests.support.released import format1

load, read = format1.load, format1.read
