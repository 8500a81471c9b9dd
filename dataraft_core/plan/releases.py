"""Looking up the current releases of several products, so that the members of a bundle belong together."""

from dataclasses import dataclass, field

from dataraft_core.definition.release import BundleRelease, Release
from dataraft_core.errors import MissingSourceError, NoReleaseError
from dataraft_core.plan.adapter import Port


@dataclass
class CurrentReleases:
    """One reader's look at first ports. Each bundle is looked up once, for all of its members."""

    _bundles: dict[str, BundleRelease | None] = field(default_factory=dict)

    def of(self, port: Port) -> Release:
        """Return a product's current release. Raises `NoReleaseError` if it has none."""
        bundle = self.bundle_of(port)
        if bundle is None or port.product not in bundle.release_ids:
            return port.release()
        if port.product not in bundle:
            raise NoReleaseError(f"{port.product} has not been delivered to the bundle {bundle.bundle} yet.")
        return bundle[port.product]

    def or_none(self, port: Port) -> Release | None:
        try:
            return self.of(port)
        except MissingSourceError:
            return None

    def bundle_of(self, port: Port) -> BundleRelease | None:
        """Return the current release of the product's bundle, if it has one."""
        if not (bundle := port.bundle_id()):
            return None
        key = port.bundle_home(bundle).log.folder.address
        if key not in self._bundles:
            try:
                self._bundles[key] = port.bundle_release(bundle)
            except NoReleaseError:
                self._bundles[key] = None
        return self._bundles[key]
