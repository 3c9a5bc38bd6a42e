"""What a `TableEnvironment` starts with."""

from __future__ import annotations

from tamias.common import Configuration

__all__ = ["EnvironmentSettings"]

MODE = "execution.runtime-mode"
CATALOG = "table.builtin-catalog-name"
DATABASE = "table.builtin-database-name"


class EnvironmentSettings:
    """A session's mode, its first options, and the names of the catalog and the database that it starts in."""

    class Builder:
        def __init__(self) -> None:
            self._configuration = Configuration()

        def in_streaming_mode(self) -> EnvironmentSettings.Builder:
            return self._with(MODE, "streaming")

        def in_batch_mode(self) -> EnvironmentSettings.Builder:
            return self._with(MODE, "batch")

        def with_built_in_catalog_name(self, built_in_catalog_name: str) -> EnvironmentSettings.Builder:
            return self._with(CATALOG, built_in_catalog_name)

        def with_built_in_database_name(self, built_in_database_name: str) -> EnvironmentSettings.Builder:
            return self._with(DATABASE, built_in_database_name)

        def with_configuration(self, config: Configuration) -> EnvironmentSettings.Builder:
            self._configuration.add_all(config)
            return self

        def build(self) -> EnvironmentSettings:
            return EnvironmentSettings(Configuration(self._configuration))

        def _with(self, key: str, value: str) -> EnvironmentSettings.Builder:
            self._configuration.set_string(key, value)
            return self

    def __init__(self, configuration: Configuration) -> None:
        self._configuration = configuration

    @staticmethod
    def new_instance() -> EnvironmentSettings.Builder:
        return EnvironmentSettings.Builder()

    @staticmethod
    def in_streaming_mode() -> EnvironmentSettings:
        """Jobs emit changes as their input comes."""
        return EnvironmentSettings.Builder().in_streaming_mode().build()

    @staticmethod
    def in_batch_mode() -> EnvironmentSettings:
        """Jobs read input that ends, and emit only final results."""
        return EnvironmentSettings.Builder().in_batch_mode().build()

    def is_streaming_mode(self) -> bool:
        return self._configuration.to_dict().get(MODE, "streaming").lower() != "batch"

    def get_built_in_catalog_name(self) -> str:
        return self._configuration.to_dict().get(CATALOG, "default_catalog")

    def get_built_in_database_name(self) -> str:
        return self._configuration.to_dict().get(DATABASE, "default_database")

    def get_configuration(self) -> Configuration:
        return self._configuration

    def _options(self) -> list[tuple[str, str]]:
        return [(key, value) for key, value in self._configuration.to_dict().items() if key not in (CATALOG, DATABASE)]
