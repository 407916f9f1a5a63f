"""Says what went wrong in a rollup, in one line. No I/O."""

import re

from bus_core.errors import BusError

_PYTHON_ERROR = re.compile(r"^(?:[\w.]+\.)?(\w*(?:Error|Exception): .*)$", re.MULTILINE)
_JAVA_CAUSE = re.compile(r"^Caused by: (?:\w+\.)*(.*)$", re.MULTILINE)


def cause_of(error: BaseException) -> str:
    """Without the stacks and plans that Spark wraps it in."""
    text = str(error).strip()
    if isinstance(error, BusError):
        return text
    if "Traceback (most recent call last)" in text and (raised := _PYTHON_ERROR.findall(text)):
        return str(raised[-1])
    if type(error).__module__.startswith(("pyspark", "py4j")):
        text = text.rpartition("Job aborted due to stage failure: ")[2]
        said = " ".join(re.split(r";\n|\n\s*(?:at |== |JVM stacktrace)", text)[0].split())
        roots = [" ".join(found.split()) for found in _JAVA_CAUSE.findall(text)[-1:]]
        return "; caused by ".join([said, *(root for root in roots if root not in said)])
    return f"{type(error).__name__}: {text}"
