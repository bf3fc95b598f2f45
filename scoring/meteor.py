"""METEOR 1.5, through the official jar that pycocoevalcap carries."""

import shutil
from importlib.util import find_spec
from pathlib import Path

# The jar prints and parses numbers in the default locale, and reads text in the default encoding.
_JAVA_OPTIONS = ["-Xmx2G", "-Duser.language=en", "-Duser.country=US", "-Dfile.encoding=UTF-8"]
_METEOR_OPTIONS = ["-", "-", "-stdio", "-l", "en", "-norm"]


def meteor_command() -> list[str]:
    """The command that starts the jar. Raises OSError, at once, if Java or the jar is missing."""
    package = find_spec("pycocoevalcap")
    folders = package.submodule_search_locations or [] if package else []
    jars = [jar for folder in folders if (jar := Path(folder, "meteor", "meteor-1.5.jar")).is_file()]
    if not jars:
        raise OSError("METEOR needs the official jar: pip install 'dhpv[meteor]'")
    if not (java := shutil.which("java")):
        raise OSError("METEOR needs Java, and there is no `java` on the PATH")
    return [java, *_JAVA_OPTIONS, "-jar", str(jars[0]), *_METEOR_OPTIONS]
