"""Running a function once a library is imported, without being the one who imports it."""

import sys
from collections.abc import Callable, Sequence
from importlib.abc import Loader, MetaPathFinder
from importlib.machinery import ModuleSpec
from types import ModuleType
from typing import Any


def when_imported(library: str, callback: Callable[[], None]) -> None:
    """Call `callback` as soon as `library` is imported and none of our own modules is half imported.

    The second condition lets `callback` import any of ours, even the one whose first lines imported `library`.
    """
    if library in sys.modules:
        callback()
    else:
        sys.meta_path.insert(0, _Watcher(library, callback))


class _Watcher(MetaPathFinder):
    def __init__(self, library: str, callback: Callable[[], None]) -> None:
        self.library, self.callback = library, callback
        self.unfinished: set[str] = set()
        self.has_called = False

    def find_spec(self, name: str, path: Sequence[str] | None, target: ModuleType | None = None) -> ModuleSpec | None:
        if self.has_called or (name != self.library and not name.startswith(f"{__package__}.")):
            return None
        later_finders = sys.meta_path[sys.meta_path.index(self) + 1 :]
        spec = next(filter(None, (finder.find_spec(name, path, target) for finder in later_finders)), None)
        if spec is not None and spec.loader is not None:
            spec.loader = _WatchedLoader(spec, spec.loader, self)  # type: ignore[assignment]
        return spec

    def execute(self, loader: Loader, module: ModuleType) -> None:
        self.unfinished.add(module.__name__)
        try:
            loader.exec_module(module)
        finally:
            self.unfinished.discard(module.__name__)
        if not self.unfinished and self.library in sys.modules and not self.has_called:
            self.has_called = True
            self.callback()


class _WatchedLoader:
    """Stands in for a module's loader until the module runs, and leaves no trace on it."""

    def __init__(self, spec: ModuleSpec, loader: Loader, watcher: _Watcher) -> None:
        self._spec, self._loader, self._watcher = spec, loader, watcher

    def __getattr__(self, name: str) -> Any:
        return getattr(self._loader, name)

    def exec_module(self, module: ModuleType) -> None:
        self._spec.loader = module.__loader__ = self._loader
        self._watcher.execute(self._loader, module)
