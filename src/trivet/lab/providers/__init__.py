"""Stand-ins for DNS providers, and for the services that tell a network its public address."""

from trivet.lab.providers.hosting import Hosting, hosting_of
from trivet.lab.providers.outside import Providers

__all__ = ["Hosting", "Providers", "hosting_of"]
