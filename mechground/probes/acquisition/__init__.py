"""When each word is learnt, and whether in children's order. It works from the gain table."""

from mechground.probes.acquisition.view import VIEW
from mechground.probes.probe import Probe

PROBE = Probe("acquisition", [], VIEW, reads=["gain"])
